//! Words a scanner's fault for the person who has to mend the file.

use std::io::Read;

use super::super::error::{ErrorKind, InputError, quote};
use super::scan::MAX_DEPTH;
use super::source::{Fault, Source};

/// The error for a fault in the value that starts on `line`, which may be an array's `element`.
pub(super) fn explain<R: Read>(
    fault: Fault,
    source: &Source<R>,
    line: u64,
    element: Option<u64>,
) -> InputError {
    let mut error = match fault {
        Fault::Input(error) if error.kind == ErrorKind::Format => return *error,
        Fault::Input(error) => *error,
        Fault::TooDeep => {
            let cause = format!("the message is nested more than {MAX_DEPTH} levels deep");
            InputError::new(ErrorKind::Limit, cause, "Flatten it, or send it with --raw.")
        }
        Fault::Expected(expected) => syntax(expected, source, line),
    };
    // A whole array is often one line, where the line alone would not help.
    if let Some(element) = element {
        error.cause = format!("{} (element {element} of the array)", error.cause);
    }
    error.at(line)
}

fn syntax<R: Read>(expected: &str, source: &Source<R>, line: u64) -> InputError {
    const CUT_SHORT: &str = "Complete or remove the value that starts on this line.";
    let rest = first_line(source.unread());
    let text = rest.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let found = match (source.unread(), rest) {
        ([], _) => "the end of the input".to_owned(),
        (_, []) => "the end of the line".to_owned(),
        (_, [byte, ..]) if text.is_empty() => format!("the byte 0x{byte:02X}"),
        _ => quote(text),
    };
    let moved_on = source.line() != line;
    let place = if moved_on { format!(" on line {}", source.line()) } else { String::new() };
    let next_step = match rest {
        [] => CUT_SHORT,
        [b'/', b'/' | b'*', ..] | [b'#', ..] => "Remove the comment: JSON has none.",
        [b'\'', ..] | [0xE2, 0x80, 0x98..=0x9D, ..] => "Use straight double quotes.",
        [b'`', b'`', b'`', ..] => "Remove the Markdown fence around the JSON.",
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] => {
            "Write null or a string: JSON has no NaN or Infinity."
        }
        [b'}' | b']', ..] => "Check for a stray comma or bracket.",
        [b','] => "Remove the comma, or put all the values in one array.",
        [b'{' | b'[', ..] if moved_on => CUT_SHORT,
        _ => "Correct the JSON, or use --raw to send lines that are not JSON.",
    };
    let cause = format!("invalid JSON: expected {expected} but found {found}{place}");
    InputError::new(ErrorKind::Syntax, cause, next_step)
}

/// A better error for input whose first line is not JSON, if that line looks like a table's.
pub(super) fn as_table(start: &[u8]) -> Option<InputError> {
    let line = first_line(start).trim_ascii();
    let delimited = line.iter().any(|byte| matches!(byte, b',' | b';' | b'\t'));
    (delimited && !line.iter().any(|byte| matches!(byte, b'{' | b'[' | b'/' | b'#'))).then(|| {
        let next_step = "Convert it to JSON Lines, or use --raw to send each line as it is.";
        InputError::new(ErrorKind::Format, "the input looks like CSV, not JSON", next_step)
    })
}

fn first_line(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len())]
}
