//! Splits either form of connection string into names and values, without judging them.

use percent_encoding::percent_decode_str;

use super::EndpointError;

/// In the order written. A later value replaces an earlier one.
pub(super) type Pairs = Vec<(String, String)>;

pub(super) fn split(text: &str) -> Result<Pairs, EndpointError> {
    let url = text.trim();
    match url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")) {
        Some(rest) => split_url(rest),
        None => split_keywords(text),
    }
}

/// `[user[:password]@][host[:port][,...]][/dbname][?name=value[&...]]`
///
/// General URL parsers reject several hosts, and give `#` and `+` meanings that libpq does not.
fn split_url(text: &str) -> Result<Pairs, EndpointError> {
    let (login, rest) = split_login(text);
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        // Most likely a password held a slash, and its halves now pose as port and database.
        return Err(malformed_url("an @ follows the host"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) =
        servers.split(',').map(split_server).collect::<Result<_, _>>()?;

    let mut pairs = Pairs::new();
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ] {
        if !value.is_empty() {
            pairs.push((name.to_owned(), decode(value)?));
        }
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair.split_once('=') {
            // JDBC's spelling, which libpq also reads.
            Some(("ssl", "true")) => ("sslmode".to_owned(), "require".to_owned()),
            Some((name, value)) => (decode(name)?, decode(value)?),
            None => return Err(malformed_url("a parameter has no =")),
        });
    }
    Ok(pairs)
}

/// A password may hold a bare `?` or `@`, and a parameter's value a bare `@`. So the login runs to
/// the last `@` before the path or the first `?name=`.
fn split_login(text: &str) -> (&str, &str) {
    let starts_query = |after: &str| {
        after.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_').starts_with('=')
    };
    let end = text
        .match_indices(['/', '?'])
        .find(|&(at, mark)| mark == "/" || starts_query(&text[at + 1..]))
        .map_or(text.len(), |(at, _)| at);
    text[..end].rfind('@').map_or(("", text), |at| (&text[..at], &text[at + 1..]))
}

fn split_server(server: &str) -> Result<(&str, &str), EndpointError> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    bracketed
        .split_once("]:")
        .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
        .filter(|(address, _)| !address.is_empty())
        .ok_or_else(|| EndpointError::invalid("write an IPv6 host as [address] or [address]:port"))
}

fn decode(text: &str) -> Result<String, EndpointError> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(malformed_url("a % is not followed by two hexadecimal digits"));
    }
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| malformed_url("an escape is not UTF-8"))
}

fn malformed_url(fault: &str) -> EndpointError {
    EndpointError::Invalid(format!(
        "{fault}; percent-encode any of % / ? @ & in a name or password"
    ))
}

/// `name = value name = 'a value'`, where a backslash makes the next character literal.
fn split_keywords(text: &str) -> Result<Pairs, EndpointError> {
    let mut pairs = Pairs::new();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let (name, after) = rest
            .split_once('=')
            .map(|(name, after)| (name.trim_ascii_end(), after))
            .filter(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
            .ok_or_else(|| {
                EndpointError::invalid(
                    "expected a postgres:// URL, or name=value pairs with single quotes around \
                     any value that holds a space",
                )
            })?;
        let (value, after) = take_value(after.trim_ascii_start())?;
        pairs.push((name.to_owned(), value));
        rest = after.trim_ascii_start();
    }
    Ok(pairs)
}

fn take_value(text: &str) -> Result<(String, &str), EndpointError> {
    let inside_quotes = text.strip_prefix('\'');
    let quoted = inside_quotes.is_some();
    let mut chars = inside_quotes.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted => break,
            Some(c) if !quoted && c.is_ascii_whitespace() => break,
            Some(c) => value.push(c),
            None if quoted => return Err(EndpointError::invalid("a quote is never closed")),
            None => break,
        }
    }
    Ok((value, chars.as_str()))
}
