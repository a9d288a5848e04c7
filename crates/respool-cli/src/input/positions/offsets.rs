//! A Kafka group's offsets, as `kafka-consumer-groups.sh` prints them.
//!
//! `--reset-offsets --export` has no header, and rows of `topic,partition,offset`, with the group in front if
//! there are several. `--describe` has a header, and columns with spaces between them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use csv::ByteRecord;

use super::super::error::{ErrorKind, InputError, quote};
use super::super::text::read_text;
use super::number::{Notation, whole_number};
use super::rows::unreadable;
use super::table::{cell, is_filler, reader};

/// Each column's names. Of those for the offset, the first that a header has counts.
const GROUP: &[&str] = &["group"];
const TOPIC: &[&str] = &["topic"];
const PARTITION: &[&str] = &["partition"];
const OFFSET: &[&str] = &["new-offset", "offset", "current-offset"];

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    pub(crate) partitions: BTreeMap<u16, u64>,
    /// Rows for other topics, or for other groups where there are several.
    pub(crate) left_out: usize,
}

#[derive(Clone, Copy)]
struct Columns {
    width: usize,
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
}

impl Columns {
    fn of_header(row: &ByteRecord) -> Option<Self> {
        let has = |column, name: &str| {
            cell(row, Some(column)).is_some_and(|text| text.eq_ignore_ascii_case(name))
        };
        let find = |names: &[&str]| {
            names.iter().find_map(|name| (0..row.len()).find(|&column| has(column, name)))
        };
        let (width, group) = (row.len(), find(GROUP));
        Some(Self {
            width,
            group,
            topic: find(TOPIC)?,
            partition: find(PARTITION)?,
            offset: find(OFFSET)?,
        })
    }

    fn of_export(width: usize) -> Option<Self> {
        let first = width.checked_sub(3).filter(|&first| first <= 1)?;
        Some(Self {
            width,
            group: first.checked_sub(1),
            topic: first,
            partition: first + 1,
            offset: first + 2,
        })
    }
}

/// A line's cells, without the empty ones at its end, and how it writes numbers.
fn split(line: &str) -> (ByteRecord, Notation) {
    let separator =
        [b';', b'\t', b'|', b','].into_iter().find(|byte| line.as_bytes().contains(byte));
    let mut row = match separator {
        Some(separator) => {
            reader(line.as_bytes(), separator).byte_records().flatten().next().unwrap_or_default()
        }
        None => line.split_whitespace().collect(),
    };
    row.truncate(
        (0..row.len())
            .rfind(|&column| cell(&row, Some(column)) != Some(""))
            .map_or(0, |last| last + 1),
    );
    (row, if separator == Some(b',') { Notation::CommaGroups } else { Notation::Unknown })
}

fn syntax(cause: impl Into<String>) -> InputError {
    let next_step =
        "Write topic,partition,offset on each line, as `respool group export --kafka` does.";
    InputError::new(ErrorKind::Syntax, cause, next_step)
}

/// Whether `named` is a topic's name, and more than a slip away from `topic`.
fn is_other_topic(named: &str, topic: &str) -> bool {
    const MARKS: [char; 3] = ['.', '_', '-'];
    let is_name = named.chars().all(|c| c.is_ascii_alphanumeric() || MARKS.contains(&c));
    let bare = named.trim_matches(MARKS);
    is_name && !bare.is_empty() && !bare.eq_ignore_ascii_case(topic)
}

/// Reads the offsets for `topic`. Another group's are a fair target, if the file has only that one.
pub(crate) fn read_offsets(
    read: impl Read,
    topic: &str,
    group: &str,
) -> Result<Offsets, InputError> {
    let text = read_text(read, "an offsets file")?;
    let is_remark = |line: &str| line.trim_start().starts_with('#') || line.starts_with("sep=");
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !is_remark(line));
    let rows = lines
        .map(|(number, line)| (number, split(line)))
        .filter(|(_, (row, _))| !row.is_empty() && !is_filler(row));
    let mut rows: Vec<_> = rows.collect();

    // What comes before a header is a title, or one of the tool's remarks.
    let header = rows
        .iter()
        .enumerate()
        .find_map(|(index, (_, (row, _)))| Some((index, Columns::of_header(row)?)));
    rows.drain(..header.map_or(0, |(index, _)| index));
    rows.retain(|(_, (row, _))| Columns::of_header(row).is_none());
    let Some((first, (first_row, _))) = rows.first() else {
        return Err(syntax("the file has no rows of offsets"));
    };
    let columns = (header.map(|(_, columns)| columns).or(Columns::of_export(first_row.len())))
        .ok_or_else(|| {
            syntax(format!("the row has {} cells, not 3", first_row.len())).at(*first)
        })?;

    let text_of = |row, column| cell(row, column).unwrap_or_default();
    let groups: BTreeSet<_> =
        rows.iter().map(|(_, (row, _))| text_of(row, columns.group)).collect();
    let mut offsets = Offsets::default();
    for (line, (row, notation)) in &rows {
        let needed = columns.topic.max(columns.partition).max(columns.offset) + 1;
        if !(needed..=columns.width).contains(&row.len()) {
            return Err(
                syntax(format!("the row has {} cells, not {}", row.len(), columns.width)).at(*line)
            );
        }
        let number = |what, column| {
            let text = text_of(row, Some(column));
            whole_number(text, *notation)
                .map_err(|problem| unreadable(what, text, problem).at(*line))
        };
        let (partition, named) =
            (number("partition", columns.partition)?, text_of(row, Some(columns.topic)));
        if named != topic && !is_other_topic(named, topic) {
            return Err(
                syntax(format!("the topic is {}, not {}", quote(named), quote(topic))).at(*line)
            );
        } else if named != topic || (groups.len() > 1 && text_of(row, columns.group) != group) {
            offsets.left_out += 1;
        // That is how the tool shows a partition with no offset.
        } else if text_of(row, Some(columns.offset)) != "-" {
            let partition = u16::try_from(partition)
                .map_err(|_| syntax(format!("there is no partition {partition}")).at(*line))?;
            if offsets.partitions.insert(partition, number("offset", columns.offset)?).is_some() {
                return Err(syntax(format!("partition {partition} is given twice")).at(*line));
            }
        }
    }
    if offsets.partitions.is_empty() {
        return Err(syntax(format!(
            "the file has no offsets of this group on topic {}",
            quote(topic)
        )));
    }
    Ok(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Offsets, InputError> {
        read_offsets(text.as_bytes(), "orders", "billing")
    }

    #[test]
    fn each_way_to_write_the_same_offsets_reads_alike() {
        for (text, left_out) in [
            ("\norders,1,1234\norders,0,0\n\n", 0),
            ("\u{feff}sep=;\r\n# ours\r\n\"orders\";0;0;;\r\norders;1;1 234;;\r\n", 0),
            ("orders,0,0\norders,1,\"1,234\"\npayments,0,9", 1),
            ("audit,orders,0,7\nbilling,orders,0,0\nbilling,orders,1,1234\n", 1),
            ("Offset\tTopic\tPartition\n0\torders\t0\n1234.0\torders\t1\n", 0),
            (
                "Consumer group 'audit' has no active members.\n\n\
                 GROUP TOPIC  PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG HOST\n\
                 audit orders 0         0              9              9   -\n\
                 audit orders 1         1234           1240           6   -\n\
                 audit orders 2         -              4              -   -\n",
                0,
            ),
        ] {
            assert_eq!(
                read(text).unwrap(),
                Offsets { partitions: [(0, 0), (1, 1234)].into(), left_out },
                "{text}"
            );
        }
    }

    #[test]
    fn a_row_that_could_be_misread_is_refused_by_its_line() {
        for (row, cause) in [
            ("orders,1,1,234", "4 cells"),
            ("orders,1", "2 cells"),
            ("orders,1,1.2E+7", "scientific"),
            ("orders,1,-1", "negative"),
            ("orders,0,6", "twice"),
            ("Orders,1,6", "the topic is"),
            ("orders.,1,6", "the topic is"),
            ("**orders**,1,6", "the topic is"),
            ("total,,11", "partition is missing"),
        ] {
            let error = read(&format!("orders,0,5\n{row}\n")).unwrap_err();
            assert!(error.line == Some(2) && error.cause.contains(cause), "{row}: {error}");
        }
        assert!(read("payments,0,5\n").unwrap_err().cause.contains("no offsets"));
    }
}
