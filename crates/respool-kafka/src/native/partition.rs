//! One partition's fetched records.

use std::ffi::{c_char, c_void};
use std::ptr;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::types::RDKafkaRespErr;
use respool::bytes::Bytes;
use respool::kafka::driver::{Fault, Fetched, Record, Result};

use super::{Owned, c_text, slice, text};
use crate::faults;

/// A consumer whose partitions each have a queue of their own, so that it fetches no more for one that is not read.
pub(crate) struct SplitConsumer<C: ConsumerContext> {
    /// Before the consumer, since they have to be freed first.
    queues: Vec<Owned<c::rd_kafka_queue_t>>,
    consumer: BaseConsumer<C>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<C: ConsumerContext> Send for SplitConsumer<C> {}

impl<C: ConsumerContext> SplitConsumer<C> {
    /// The consumer has no partitions yet, so none of their records can take another way.
    pub(crate) fn new(consumer: BaseConsumer<C>, topic: &str, partitions: u16) -> Result<Self> {
        let (client, topic) = (consumer.client().native_ptr(), c_text(topic)?);
        // SAFETY: the client is alive, and each queue is ours to destroy.
        let split = |partition: u16| unsafe {
            let queue = c::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition.into());
            let queue = Owned::expected(queue, c::rd_kafka_queue_destroy)?;
            c::rd_kafka_queue_forward(queue.get(), ptr::null_mut());
            Ok(queue)
        };
        Ok(Self { queues: (0..partitions).map(split).collect::<Result<_>>()?, consumer })
    }

    pub(crate) fn consumer(&self) -> &BaseConsumer<C> {
        &self.consumer
    }

    pub(crate) fn poll(&self, partition: u16) -> Result<Option<Fetched>> {
        let Some(queue) = self.queues.get(usize::from(partition)) else { return Ok(None) };
        // SAFETY: the message is ours to destroy, and all that is read of it is copied before that.
        unsafe {
            let message = c::rd_kafka_consume_queue(queue.get(), 0);
            let Some(message) = Owned::new(message, c::rd_kafka_message_destroy) else {
                return Ok(None);
            };
            let fields = message.pointer.as_ref();
            let offset = fields.offset.try_into().unwrap_or_default();
            match fields.err {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {
                    Ok(Some(Fetched::Record(offset, record(fields)?)))
                }
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF => Ok(Some(Fetched::End(offset))),
                code => Err(faults::of_code(
                    code.into(),
                    text(c::rd_kafka_message_errstr(fields)).into_owned(),
                )),
            }
        }
    }
}

/// # Safety
/// `message` was fetched, and has no error.
unsafe fn record(message: &c::rd_kafka_message_t) -> Result<Record> {
    // SAFETY: each pointer comes with its length, and lasts as long as the message.
    unsafe {
        let copy = |bytes: *const u8, length| slice(bytes, length).map(Bytes::copy_from_slice);
        let (mut list, mut headers) = (ptr::null_mut(), Vec::new());
        match c::rd_kafka_message_headers(message, &raw mut list) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => {}
            code => super::check(code)?,
        }
        for index in 0..if list.is_null() { 0 } else { c::rd_kafka_header_cnt(list) } {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            super::check(c::rd_kafka_header_get_all(
                list,
                index,
                &raw mut name,
                &raw mut value,
                &raw mut length,
            ))?;
            headers.push((header_name(name, value)?, copy(value.cast(), length)));
        }
        Ok(Record {
            time: Some(c::rd_kafka_message_timestamp(message, ptr::null_mut()))
                .filter(|&time| time >= 0),
            key: copy(message.key.cast(), message.key_len),
            value: copy(message.payload.cast(), message.len),
            headers,
        })
    }
}

/// A header's whole name, which may hold a NUL. No function gives its length.
///
/// # Safety
/// `name` and `value` come from one call of `rd_kafka_header_get_all`.
unsafe fn header_name(name: *const c_char, value: *const c_void) -> Result<String> {
    /// The fields of `rd_kafka_header_t` that its name follows.
    #[repr(C)]
    struct Before {
        name_length: usize,
        value: *const c_void,
    }
    // SAFETY: a header is one allocation, and the check shows that it still has this layout.
    unsafe {
        let before = name.cast::<Before>().sub(1).read_unaligned();
        if before.value != value {
            return Err(Fault::Lasting("this version of librdkafka is not supported".to_owned()));
        }
        let name = slice(name.cast::<u8>(), before.name_length).unwrap_or_default();
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}
