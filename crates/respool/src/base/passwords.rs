//! Finding passwords in text that quotes a connection string, as an error about a name does when a
//! URL was given in its place. Where it is unclear how far one reaches, more is hidden.

use std::ops::Range;

const HIDDEN: &str = "***";

/// `text` with `***` for the password of any URL or `password=` setting in it.
///
/// ```
/// assert_eq!(respool::without_passwords("postgres://me:secret@db"), "postgres://me:***@db");
/// ```
pub fn without_passwords(text: &str) -> String {
    text.split_inclusive('\n').map(|line| hide(&hide(line, in_url), in_setting)).collect()
}

fn hide(mut line: &str, find: fn(&str) -> Option<Range<usize>>) -> String {
    let mut shown = String::new();
    while let Some(password) = find(line) {
        shown.extend([&line[..password.start], HIDDEN]);
        line = &line[password.end..];
    }
    shown + line
}

/// From the colon after a user's name to the last `@`, since a password may hold any character.
fn in_url(line: &str) -> Option<Range<usize>> {
    let end = line.rfind('@')?;
    line[..end].match_indices(":/").find_map(|(at, _)| {
        let user = line[at + 1..end].trim_start_matches('/');
        let after = user.find([':', '/', ' '])?;
        user[after..].starts_with(':').then(|| end - user.len() + after + 1..end)
    })
}

fn in_setting(line: &str) -> Option<Range<usize>> {
    const NAME: &[u8] = b"password";
    let names = line.as_bytes().windows(NAME.len()).enumerate();
    let value = names
        .filter(|(_, word)| word.eq_ignore_ascii_case(NAME))
        .find_map(|(at, _)| line[at + NAME.len()..].trim_start().strip_prefix('='))?
        .trim_start();
    let start = line.len() - value.len();
    let length = match value.strip_prefix('\'') {
        Some(quoted) => quoted.rfind('\'').map_or(value.trim_end().len(), |last| last + 2),
        None => {
            let mut spaces = value.match_indices(char::is_whitespace).map(|(at, _)| at);
            let end = spaces.find(|&at| !value[..at].ends_with('\\')).unwrap_or(value.len());
            // The quote around the whole string stays.
            value[..end].strip_suffix(['"', '\'', '`']).map_or(end, str::len)
        }
    };
    Some(start..start + length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_password_is_hidden_and_the_rest_stays() {
        for (text, shown) in [
            ("no \"postgres://u:p@ss w/d@h:1/d\" here", "no \"postgres://u:***@h:1/d\" here"),
            ("postgres:/u@srv:pw@h\nmail me@home", "postgres:/u@srv:***@h\nmail me@home"),
            ("no \"postgres://h/d?password=a&b\" here", "no \"postgres://h/d?password=***\" here"),
            (r"host=h password = 'a \' b' port=1", "host=h password = *** port=1"),
            (r"Password=a\ b sslpassword=c", "Password=*** sslpassword=***"),
        ] {
            assert_eq!(without_passwords(text), shown);
        }
        for text in ["postgres://u@h:5432/d", "postgres://h/d: me@home", "a wrong password"] {
            assert_eq!(without_passwords(text), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_character_of_a_password_or_around_it_lets_it_through(
            around in "(:/|:|/|@|password|=|'|\\\\| |é){0,6}",
            odd in "[-@:/?&=#%,' \"\\\\é]{0,4}",
        ) {
            let shown = without_passwords(&format!("{around} postgres://u:{odd}s3{odd}@h {around}"));
            prop_assert!(!shown.contains("s3"), "{shown}");
        }
    }
}
