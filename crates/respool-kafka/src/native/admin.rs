//! Requests about topics and groups.
//!
//! Each follows one pattern: its arguments are copied by librdkafka, its answer arrives as an event, and all
//! that is read from the answer lasts as long as that event.

use std::time::Duration;

use rdkafka::client::{Client, ClientContext};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{TopicPartitionList, bindings as c};
use respool::kafka::driver::{Committed, Fault, Member, Result};

use super::{Owned, c_text, check, no_answer, slice, text};
use crate::faults;

pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(10);

type Options = *mut c::rd_kafka_AdminOptions_t;
type Queue = *mut c::rd_kafka_queue_t;

/// An answer. The event has to be freed before its queue.
struct Answer {
    event: Owned<c::rd_kafka_event_t>,
    _queue: Owned<c::rd_kafka_queue_t>,
}

fn request<C: ClientContext>(
    client: &Client<C>,
    send: impl FnOnce(*mut c::rd_kafka_t, Options, Queue),
) -> Result<Answer> {
    let (client, millis) = (client.native_ptr(), ANSWER_WITHIN.as_millis() as i32);
    // SAFETY: the client is alive, and each of these objects is ours to destroy.
    unsafe {
        let queue = Owned::expected(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)?;
        let options =
            c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::expected(options, c::rd_kafka_AdminOptions_destroy)?;
        let mut cause = [0; 256];
        check(c::rd_kafka_AdminOptions_set_request_timeout(
            options.get(),
            millis,
            cause.as_mut_ptr(),
            cause.len(),
        ))?;
        let committed = c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED;
        for error in [
            c::rd_kafka_AdminOptions_set_isolation_level(options.get(), committed),
            c::rd_kafka_AdminOptions_set_require_stable_offsets(options.get(), 1),
        ] {
            Owned::new(error, c::rd_kafka_error_destroy)
                .map_or(Ok(()), |error| check_error(error.get()))?;
        }

        send(client, options.get(), queue.get());
        let event = Owned::expected(
            c::rd_kafka_queue_poll(queue.get(), 2 * millis),
            c::rd_kafka_event_destroy,
        )?;
        match c::rd_kafka_event_error(event.get()) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(Answer { event, _queue: queue }),
            code => Err(faults::of_code(
                code.into(),
                text(c::rd_kafka_event_error_string(event.get())).into_owned(),
            )),
        }
    }
}

/// # Safety
/// `error` is null or alive.
unsafe fn code_of(error: *const c::rd_kafka_error_t) -> RDKafkaRespErr {
    // SAFETY: the caller vouches for it, and the function takes null.
    unsafe { c::rd_kafka_error_code(error) }
}

/// # Safety
/// As for [`code_of`].
unsafe fn check_error(error: *const c::rd_kafka_error_t) -> Result<()> {
    // SAFETY: the caller vouches for it.
    check(unsafe { code_of(error) })
}

/// The list that `get` takes from `result`.
///
/// # Safety
/// `result` is null, or is part of an answer that lasts for `'a`.
unsafe fn list<'a, R, T>(
    result: *const R,
    get: unsafe extern "C" fn(*const R, *mut usize) -> *mut *const T,
) -> Result<&'a [*const T]> {
    if result.is_null() {
        return Err(no_answer());
    }
    let mut count = 0;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { slice(get(result, &raw mut count), count) }.unwrap_or_default())
}

/// # Safety
/// `partitions` is null, or is part of an answer that lasts for `'a`.
unsafe fn entries<'a>(
    partitions: *const c::rd_kafka_topic_partition_list_t,
) -> &'a [c::rd_kafka_topic_partition_t] {
    // SAFETY: the caller vouches for it.
    unsafe { partitions.as_ref().and_then(|all| slice(all.elems, all.cnt.try_into().ok()?)) }
        .unwrap_or_default()
}

/// The topic's id and its number of partitions.
pub(crate) fn describe_topic<C: ClientContext>(
    client: &Client<C>,
    name: &str,
) -> Result<Option<(String, usize)>> {
    let name = c_text(name)?;
    // SAFETY: see the module's comment.
    unsafe {
        let names = c::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let names = Owned::expected(names, c::rd_kafka_TopicCollection_destroy)?;
        let answer = request(client, |client, options, queue| {
            c::rd_kafka_DescribeTopics(client, names.get(), options, queue)
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(answer.event.get());
        let &topic = list(result, c::rd_kafka_DescribeTopics_result_topics)?
            .first()
            .ok_or_else(no_answer)?;
        match code_of(c::rd_kafka_TopicDescription_error(topic)) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => return Ok(None),
            code => check(code)?,
        }
        let id = c::rd_kafka_TopicDescription_topic_id(topic);
        let halves = [
            c::rd_kafka_Uuid_most_significant_bits(id),
            c::rd_kafka_Uuid_least_significant_bits(id),
        ];
        let partitions = list(topic, c::rd_kafka_TopicDescription_partitions)?.len();
        Ok(Some((format!("{:016x}{:016x}", halves[0], halves[1]), partitions)))
    }
}

/// The offset that each of `wanted` stands for, in any order. `None` if no record is as late as its time.
pub(crate) fn list_offsets<C: ClientContext>(
    client: &Client<C>,
    wanted: &TopicPartitionList,
) -> Result<Vec<(i32, Option<u64>)>> {
    // SAFETY: see the module's comment.
    unsafe {
        let answer = request(client, |client, options, queue| {
            c::rd_kafka_ListOffsets(client, wanted.ptr(), options, queue)
        })?;
        let result = c::rd_kafka_event_ListOffsets_result(answer.event.get());
        let read = |&info| {
            let entry = c::rd_kafka_ListOffsetsResultInfo_topic_partition(info)
                .as_ref()
                .ok_or_else(no_answer)?;
            check(entry.err).map(|()| (entry.partition, entry.offset.try_into().ok()))
        };
        list(result, c::rd_kafka_ListOffsets_result_infos)?.iter().map(read).collect()
    }
}

pub(crate) fn list_groups<C: ClientContext>(client: &Client<C>) -> Result<Vec<String>> {
    // SAFETY: see the module's comment.
    unsafe {
        let answer = request(client, |client, options, queue| {
            c::rd_kafka_ListConsumerGroups(client, options, queue)
        })?;
        let result = c::rd_kafka_event_ListConsumerGroups_result(answer.event.get());
        list(result, c::rd_kafka_ListConsumerGroups_result_errors)?
            .iter()
            .try_for_each(|&error| check_error(error))?;
        let groups = list(result, c::rd_kafka_ListConsumerGroups_result_valid)?.iter();
        Ok(groups
            .map(|&group| text(c::rd_kafka_ConsumerGroupListing_group_id(group)).into_owned())
            .collect())
    }
}

pub(crate) fn list_members<C: ClientContext>(
    client: &Client<C>,
    group: &str,
) -> Result<Vec<Member>> {
    let name = c_text(group)?;
    // SAFETY: see the module's comment.
    unsafe {
        let answer = request(client, |client, options, queue| {
            c::rd_kafka_DescribeConsumerGroups(
                client,
                [name.as_ptr()].as_mut_ptr(),
                1,
                options,
                queue,
            );
        })?;
        let result = c::rd_kafka_event_DescribeConsumerGroups_result(answer.event.get());
        let &group = list(result, c::rd_kafka_DescribeConsumerGroups_result_groups)?
            .first()
            .ok_or_else(no_answer)?;
        match code_of(c::rd_kafka_ConsumerGroupDescription_error(group)) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => return Ok(Vec::new()),
            code => check(code)?,
        }
        let read = |index| {
            let member = c::rd_kafka_ConsumerGroupDescription_member(group, index);
            let held = c::rd_kafka_MemberAssignment_partitions(
                c::rd_kafka_MemberDescription_assignment(member),
            );
            let mut topics: Vec<_> =
                entries(held).iter().map(|entry| text(entry.topic).into_owned()).collect();
            topics.dedup();
            let client = text(c::rd_kafka_MemberDescription_client_id(member));
            let host = text(c::rd_kafka_MemberDescription_host(member));
            Member { name: format!("{client} at {}", host.trim_start_matches('/')), topics }
        };
        Ok((0..c::rd_kafka_ConsumerGroupDescription_member_count(group)).map(read).collect())
    }
}

/// The group's offsets on those of `partitions` that have one.
pub(crate) fn list_committed<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    partitions: &TopicPartitionList,
) -> Result<Vec<(i32, Committed)>> {
    let name = c_text(group)?;
    // SAFETY: see the module's comment.
    unsafe {
        let wanted = c::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), partitions.ptr());
        let wanted = Owned::expected(wanted, c::rd_kafka_ListConsumerGroupOffsets_destroy)?;
        let answer = request(client, |client, options, queue| {
            c::rd_kafka_ListConsumerGroupOffsets(
                client,
                [wanted.get()].as_mut_ptr(),
                1,
                options,
                queue,
            );
        })?;
        let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(answer.event.get());
        let &group = list(result, c::rd_kafka_ListConsumerGroupOffsets_result_groups)?
            .first()
            .ok_or_else(no_answer)?;
        check_error(c::rd_kafka_group_result_error(group))?;
        let mut found = Vec::new();
        for entry in entries(c::rd_kafka_group_result_partitions(group)) {
            check(entry.err)?;
            let note = slice(entry.metadata.cast::<u8>(), entry.metadata_size)
                .unwrap_or_default()
                .to_vec();
            found.extend(
                entry.offset.try_into().map(|offset| (entry.partition, Committed { offset, note })),
            );
        }
        Ok(found)
    }
}

pub(crate) fn alter_committed<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    offsets: &TopicPartitionList,
) -> Result<()> {
    use RDKafkaRespErr as Code;

    let name = c_text(group)?;
    let check = |code| match code {
        Code::RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID
        | Code::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION
        | Code::RD_KAFKA_RESP_ERR_STALE_MEMBER_EPOCH
        | Code::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS => Err(Fault::GroupIsLive),
        other => check(other),
    };
    // SAFETY: see the module's comment.
    unsafe {
        let change = c::rd_kafka_AlterConsumerGroupOffsets_new(name.as_ptr(), offsets.ptr());
        let change = Owned::expected(change, c::rd_kafka_AlterConsumerGroupOffsets_destroy)?;
        let answer = request(client, |client, options, queue| {
            c::rd_kafka_AlterConsumerGroupOffsets(
                client,
                [change.get()].as_mut_ptr(),
                1,
                options,
                queue,
            );
        })?;
        let result = c::rd_kafka_event_AlterConsumerGroupOffsets_result(answer.event.get());
        let &group = list(result, c::rd_kafka_AlterConsumerGroupOffsets_result_groups)?
            .first()
            .ok_or_else(no_answer)?;
        check(code_of(c::rd_kafka_group_result_error(group)))?;
        entries(c::rd_kafka_group_result_partitions(group))
            .iter()
            .try_for_each(|entry| check(entry.err))
    }
}
