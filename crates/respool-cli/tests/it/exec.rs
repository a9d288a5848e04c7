//! `consume --exec` as a worker: exit codes, faults that are not the message's, and signals.

use crate::consume::unread;
use crate::support::Shell;

#[test]
fn exit_code_65_gives_up_and_75_asks_for_later_at_no_cost() {
    let shell = Shell::with_orders(2);
    shell.write(
        "handler",
        "echo $RESPOOL_ID $RESPOOL_ATTEMPT $RESPOOL_LAST_ERROR
         [ $RESPOOL_ID = 1 ] && exit 65
         [ -e delayed ] || { touch delayed; exit 75; }
         [ $RESPOOL_ATTEMPT = 2 ] || exit 3",
    );
    shell.ok("respool group create orders audit --backoff 1ms");
    let out = shell.ok("respool consume orders audit --until-idle --exec 'sh handler'");
    assert_eq!(out, "1 1\n2 1\n2 1\n2 2 exit status: 3\n");
    assert_eq!(shell.json("respool group show orders audit")["dead"], 1);
}

#[test]
fn a_command_that_cannot_be_started_ends_the_member_and_costs_no_attempt() {
    let shell = Shell::with_orders(3);
    shell.write("not-executable", "true");
    for command in ["./missing", "./not-executable"] {
        let ran = shell.exits(1, &format!("respool consume orders audit --exec {command}"));
        assert!(ran.err.contains("cannot be started"), "{}", ran.err);
        assert_eq!(unread(&shell), 3);
    }
}

#[test]
fn a_closed_pipe_ends_the_member_and_costs_no_attempt() {
    let shell = Shell::with_orders(5);
    shell.ok("respool consume orders audit --exec 'while echo; do :; done; exit 1' | head -1");
    assert_eq!(unread(&shell), 5);
}

#[test]
fn a_signal_to_the_member_and_its_command_costs_no_attempt_and_leaves_a_flag() {
    let shell = Shell::with_orders(1);
    shell.ok("respool consume orders audit --exec 'kill -TERM $PPID $$'");
    assert_eq!(unread(&shell), 1);
    let again = shell.json_lines("respool consume orders audit --until-idle");
    assert_eq!((&again[0]["attempt"], &again[0]["uncertain"]), (&1.into(), &true.into()));
}

/// The pipe to `cat` ends only once no descendant is left.
#[test]
fn a_command_and_its_descendants_end_with_the_member() {
    let shell = Shell::with_orders(1);
    let twice = "kill -INT $PPID; while kill -INT $PPID; do sleep 0.1; done";
    for (group, end) in [("a", "kill -KILL $PPID"), ("b", "kill -USR1 $PPID"), ("c", twice)] {
        let command = format!("(sleep 20; echo outlived) & {end}; wait");
        let out = shell.ok(&format!("respool consume orders {group} --exec '{command}' | cat"));
        assert_eq!(out, "", "after {end}");
    }
    let left_behind = "--max 1 --exec '(sleep 20; echo outlived) 2>&- &'";
    assert_eq!(shell.ok(&format!("respool consume orders d {left_behind} | cat")), "");
}

/// Reading the named pipe ends only once the first attempt's descendant is gone.
#[test]
fn what_a_failed_command_has_left_running_does_not_overlap_its_retry() {
    let shell = Shell::with_orders(1);
    shell.write("handler", "exec 3>left; (sleep 20; echo outlived >&3) 2>&- & exit 1");
    let out = shell.ok("mkfifo left
        respool group create orders audit --backoff 1h --max-backoff 1h >&2
        respool consume orders audit --exec 'sh handler' & timeout 60 cat left || echo timed out; kill $!; wait");
    assert_eq!(out, "");
}

#[test]
fn the_systemd_units_command_line_runs() {
    let unit = include_str!("../../../../deploy/systemd/respool-worker@.service");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let shell = Shell::with_orders(1);
    let variables = "STREAM=orders GROUP=audit COMMAND=cat CONCURRENCY=2";
    let out = shell.ok(&format!("{variables}; {line} --until-idle"));
    assert_eq!(out, crate::support::orders(1).trim_end());
}
