//! Input past a limit is refused there, not read to its end.

use crate::support::Shell;

#[test]
fn an_endless_input_is_refused_with_its_limit() {
    let shell = Shell::with_orders(0);
    shell
        .ok("respool group create orders audit; respool stream set orders --max-message-size 2KiB");
    for (command, limit) in [
        ("produce orders", "line 1"),
        ("produce orders --raw", "line 1"),
        ("move orders audit --from-file -", "a positions file holds at most 16 MiB"),
        ("policy import", "a policy file holds at most 16 MiB"),
        ("apply -", "a saved plan holds at most 16 MiB"),
    ] {
        // `head` reaches its end only if the command reads twice the largest limit.
        let digits = "tr '\\0' 1 < /dev/zero | head -c 33554432 && echo 'read to the end' >&2";
        let ran = shell.exits(2, &format!("({digits}) | respool {command}"));
        assert!(ran.err.contains(limit) && !ran.err.contains("read to the end"), "{ran:?}");
    }
}
