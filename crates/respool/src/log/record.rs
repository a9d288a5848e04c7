//! One message in chunk format 1, as `respool.pack` also writes it: four big-endian lengths (key,
//! idempotency key and headers in 2 bytes each, 0xFFFF for none; payload in 4), then the four
//! parts. Text is UTF-8, and headers are a JSON object.
//!
//! If the top bit of the last length is set, the last part begins with a [`Label`].

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::labels::Label;

pub(crate) const FORMAT: i32 = 1;

const LENGTHS: usize = 10;
const ABSENT: u16 = u16::MAX;
const HAS_LABEL: u32 = 1 << 31;

/// The key, the idempotency key and the headers.
pub(crate) type Texts<'a> = [Option<&'a str>; 3];

/// Appends a record whose payload `write_payload` appends, and returns the payload's length.
/// The caller has checked the lengths of the texts, and checks that of the payload.
pub(crate) fn write<E>(
    out: &mut Vec<u8>,
    texts: Texts<'_>,
    label: Label<'_>,
    write_payload: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<usize, E> {
    for text in texts {
        out.extend(text.map_or(ABSENT, |text| text.len() as u16).to_be_bytes());
    }
    let length_at = out.len();
    out.extend([0; 4]);
    texts.into_iter().flatten().for_each(|text| out.extend_from_slice(text.as_bytes()));
    let label_at = out.len();
    label.write(out);
    let payload_at = out.len();
    write_payload(out)?;
    let flag = if payload_at > label_at { HAS_LABEL } else { 0 };
    let length = (out.len() - label_at) as u32 | flag;
    out[length_at..length_at + 4].copy_from_slice(&length.to_be_bytes());
    Ok(out.len() - payload_at)
}

/// Says so without finding its parts, which most records are spared.
pub(crate) fn has_label(record: &[u8]) -> bool {
    record.get(6).is_some_and(|&byte| byte > 127)
}

/// Where the parts lie in the record at the start of some bytes.
pub(crate) struct Layout<'a> {
    texts: [Option<&'a [u8]>; 3],
    label: &'a [u8],
    payload: &'a [u8],
    length: usize,
}

impl<'a> Layout<'a> {
    /// `None` if the record is cut short. Inlined, so that a caller pays only for the part that it wants.
    #[inline(always)]
    pub(crate) fn of(bytes: &'a [u8]) -> Option<Self> {
        let (lengths, mut rest) = bytes.split_first_chunk::<LENGTHS>()?;
        let mut texts = [None; 3];
        for (text, &length) in texts.iter_mut().zip(lengths.as_chunks().0) {
            let length = u16::from_be_bytes(length);
            if length != ABSENT {
                *text = Some(rest.split_off(..usize::from(length))?);
            }
        }
        let length = u32::from_be_bytes(*lengths.last_chunk()?);
        let mut payload = rest.split_off(..(length & !HAS_LABEL) as usize)?;
        let label_bytes = if length & HAS_LABEL == 0 { 0 } else { Label::read(payload)?.1 };
        let label = payload.split_off(..label_bytes)?;
        Some(Self { texts, label, payload, length: bytes.len() - rest.len() })
    }

    /// The whole record's.
    pub(crate) fn length(&self) -> usize {
        self.length
    }

    pub(crate) fn label_bytes(&self) -> Option<&'a [u8]> {
        Some(self.label).filter(|bytes| !bytes.is_empty())
    }

    pub(crate) fn label(&self) -> Label<'a> {
        self.label_bytes().and_then(Label::read).unwrap_or_default().0
    }

    fn text(&self, n: usize) -> Option<&'a str> {
        str::from_utf8(self.texts[n]?).ok()
    }

    pub(crate) fn key(&self) -> Option<&'a str> {
        self.text(0)
    }

    pub(crate) fn idempotency_key(&self) -> Option<&'a str> {
        self.text(1)
    }

    pub(crate) fn headers(&self) -> Option<&'a str> {
        self.text(2)
    }

    pub(crate) fn payload(&self) -> &'a [u8] {
        self.payload
    }
}

/// A whole record with valid text. A clone shares the bytes of the chunk that it came in.
#[derive(Clone)]
pub(crate) struct Record(Bytes);

impl Record {
    /// `None` if a text is too long for its length's field, or the label is invalid.
    pub(crate) fn without_payload(texts: Texts<'_>, label: Label<'_>) -> Option<Self> {
        if texts.into_iter().flatten().any(|text| text.len() >= usize::from(ABSENT))
            || label.check().is_err()
        {
            return None;
        }
        let mut bytes = Vec::new();
        write(&mut bytes, texts, label, |_| Ok::<_, ()>(())).ok()?;
        Some(Self(bytes.into()))
    }

    /// Splits the first record off `body`; `None` if it is damaged.
    pub(crate) fn split_from(body: &mut Bytes) -> Option<Self> {
        let layout = Layout::of(body)?;
        let is_text = |text: &[u8]| text.is_ascii() || str::from_utf8(text).is_ok();
        let (is_sound, end) = (layout.texts.into_iter().flatten().all(is_text), layout.length);
        is_sound.then(|| Self(body.split_to(end)))
    }

    pub(crate) fn key_bytes(&self) -> Option<&[u8]> {
        Layout::of(&self.0)?.texts[0]
    }

    pub(crate) fn key(&self) -> Option<&str> {
        Layout::of(&self.0)?.key()
    }

    pub(crate) fn idempotency_key(&self) -> Option<&str> {
        Layout::of(&self.0)?.idempotency_key()
    }

    pub(crate) fn headers(&self) -> Option<&str> {
        Layout::of(&self.0)?.headers()
    }

    pub(crate) fn label(&self) -> Label<'_> {
        if !has_label(&self.0) {
            return Label::default();
        }
        Layout::of(&self.0).map(|layout| layout.label()).unwrap_or_default()
    }

    pub(crate) fn payload(&self) -> &[u8] {
        Layout::of(&self.0).map_or(&[], |layout| layout.payload())
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// A copy that does not keep its whole chunk in memory.
    pub(crate) fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Record({} bytes)", self.0.len())
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let bytes = hex::decode(String::deserialize(source)?).map_err(de::Error::custom)?;
        Self::split_from(&mut bytes.into()).ok_or_else(|| de::Error::custom("a damaged message"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_record_comes_back_whole_and_a_shortened_one_not_at_all(
            texts in any::<[Option<String>; 3]>(),
            subject in prop::option::of("[a-zé.]{1,100}"),
            version in prop::option::of(1..1_u32 << 31),
            payload in any::<Vec<u8>>(),
        ) {
            let texts = texts.each_ref().map(Option::as_deref);
            let mut bytes = Vec::new();
            let label = Label { subject: subject.as_deref(), version, ..Label::default() };
            write(&mut bytes, texts, label, |out| std::io::Write::write_all(out, &payload))?;
            let bytes = Bytes::from(bytes);

            let record = Record::split_from(&mut bytes.clone()).unwrap();
            prop_assert_eq!([record.key(), record.idempotency_key(), record.headers()], texts);
            prop_assert_eq!(record.label(), label);
            prop_assert_eq!(record.payload(), payload);
            for end in 0..bytes.len() {
                prop_assert!(Record::split_from(&mut bytes.slice(..end)).is_none());
            }
        }
    }
}
