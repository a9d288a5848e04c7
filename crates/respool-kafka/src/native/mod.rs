//! The calls of librdkafka that rdkafka leaves out, or that would panic there on a header's name or an
//! offset's metadata that is not UTF-8. All unsafe code of the crate is in this module.

pub(crate) mod admin;
pub(crate) mod partition;

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

use rdkafka::bindings as c;
use rdkafka::types::RDKafkaRespErr;
use respool::kafka::driver::{Fault, Result};

use crate::faults;

/// An object of librdkafka that is freed when this is dropped.
struct Owned<T> {
    pointer: NonNull<T>,
    free: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to free with `free`.
    unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, free })
    }

    /// The same for a call that should not fail.
    unsafe fn expected(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        unsafe { Self::new(pointer, free) }.ok_or_else(no_answer)
    }

    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was given this pair, and nothing else frees it.
        unsafe { (self.free)(self.get()) }
    }
}

fn no_answer() -> Fault {
    Fault::Passing("librdkafka has given no answer".to_owned())
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Fault::Lasting("a name holds a NUL character".to_owned()))
}

/// # Safety
/// `pointer` is null, or is a C string that lasts for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}

/// # Safety
/// `pointer` is null, or points to `count` values that last for `'a`.
unsafe fn slice<'a, T>(pointer: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller vouches for it.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, count) })
}

fn check(code: RDKafkaRespErr) -> Result<()> {
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
        return Ok(());
    }
    // SAFETY: the text is static.
    Err(faults::of_code(code.into(), unsafe { text(c::rd_kafka_err2str(code)) }.into_owned()))
}
