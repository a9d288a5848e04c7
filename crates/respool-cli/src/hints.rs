//! The commands and flags that mend the library's errors. The library itself knows of neither.

use respool::Code;

pub(crate) fn for_code(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::InvalidUrl => "It comes from `--url` or `RESPOOL_URL`.",
        Code::TooLarge => "`respool stream set --max-message-size` sets the limit of a message.",
        Code::StreamMismatch => "See `respool stream show` and `respool cutover open`.",
        Code::StartRequired => "Add `--start head` or `--start earliest`.",
        Code::NotInstalled => {
            "`--schema` names it. `respool stream create` and `respool migrate` install it."
        }
        Code::UnknownStream => "See `respool stream list` and `respool stream create`.",
        Code::UnknownGroup => "See `respool group list` and `respool group create`.",
        Code::UnknownMove => "See `respool history`.",
        Code::UnknownSchedule => "See `respool schedule list`.",
        Code::ScheduleExists => "`respool schedule show` shows it, and `--replace` changes it.",
        Code::NoFailover => {
            "`respool reconcile` takes the new primary as `--url`, and the old one as `--primary`."
        }
        Code::UnknownMirror => "See `respool stream show`.",
        Code::NoWindow => "`respool cutover open` begins a cut-over.",
        Code::StreamReplaced => {
            "Until the old stream is retired, `respool cutover reopen` takes a close back."
        }
        Code::GroupMoved => {
            "`respool cutover back` returns a group, and `respool kafka move` brings one from Kafka."
        }
        Code::GroupNotInWindow => {
            "See `respool cutover open --backfill` and `respool cutover move --place`."
        }
        Code::NoWayBack => "See `respool cutover open --convert-back`.",
        Code::WindowRefused => {
            "`respool cutover status` gives the command for the next safe step. `respool kafka move --back` returns a group across a link with Kafka."
        }
        Code::StreamIsStandby => "See `respool failover`.",
        Code::StreamMoved => {
            "`--standby-url` gives a command both databases. `respool stream forget` frees the name of a deleted copy."
        }
        Code::NotAStandby => {
            "`respool failover` takes `--promoted` for PostgreSQL's own replica, and `--restored` after a restore."
        }
        Code::NoFork => "`--force` goes on without that evidence.",
        Code::PrimaryAlive => "`respool failover --primary` hands over, and `--force` replaces it.",
        Code::PolicyMissing => {
            "See `respool policy set`, with `--group` for a group's own, and `respool failover --except`."
        }
        Code::GapNotAccepted => "`--accept-gap` gives those messages up.",
        Code::LossNotAccepted => {
            "See `respool reconcile --recover` and `respool effects`. `--accept-loss` gives them up."
        }
        Code::ProducersHoldOn => "`--wait` allows more time.",
        Code::GroupIsLive => "`respool group show` names them.",
        Code::MoveInProgress => "`respool history` shows what was moved.",
        Code::ReplayInProgress => "`respool watch` follows it, and `respool undo` calls it off.",
        Code::NeedsCutover => "See `respool config export` and `respool cutover open`.",
        Code::MembersHoldOn => "`--wait` allows more time, and `--fence` cuts it off.",
        Code::ReadersNotStopped => "Add `--readers-stopped` once they are.",
        Code::EffectsUndecided => {
            "A move takes `--suppress-effects` or `--allow-effects`, and a recovery `--primary` or `--allow-effects`."
        }
        Code::EffectsUnchecked => "`respool group set --effects one-way` declares them.",
        Code::DeliveriesBlock => {
            "See `respool dead list`, or choose `--deliveries reset` or `keep`."
        }
        Code::QueueCannotRewind => "`respool dead redrive` brings dead letters back.",
        Code::SchemaMismatch => "`respool migrate` brings an old schema up to date.",
        Code::Forked => {
            "`respool doctor` says which of `respool failover --promoted` and `--restored` is due."
        }
        Code::Undecodable => "`respool read` shows it.",
        Code::VersionUnknown => {
            "See `respool stream show` and `respool consume --payload-version`."
        }
        Code::ShareHalted => "See `respool dead list`.",
        Code::StillWorking => "`respool group pause --wait` allows more time.",
        Code::NotVerified => {
            "See `respool dead list` and `respool effects list`. `respool group verify --wait` waits for it to catch up."
        }
        Code::ReadBackFailed => "See `respool group show` and `respool history`.",
        Code::NotReadBack => "See `respool history` and `respool watch`.",
        Code::NoLink => "`respool kafka import` and `respool kafka export` begin one.",
        Code::LinkRefused => "See `respool kafka status`.",
        Code::TopicReplaced => "`respool kafka unlink --force` ends the link.",
        Code::LinkOvertaken => "`--accept-gap` goes on without them.",
        Code::NotCopied => {
            "`--skip` passes over it. A stream's limit is `respool stream set --max-message-size`."
        }
        Code::Kafka => "`--kafka-config` or `RESPOOL_KAFKA_CONFIG` names the client properties.",
        Code::Database => "`respool doctor` checks the server's settings.",
        _ => return None,
    })
}

pub(crate) fn about_kafka(code: Code) -> Option<&'static str> {
    match code {
        Code::GroupIsLive => Some("`--wait DURATION` waits for members in Kafka to leave."),
        Code::EffectsUndecided => Some("`--allow-effects` allows them."),
        Code::GroupMoved => Some("`respool kafka move` takes a group either way."),
        Code::UnknownMove => Some("See `respool history --kafka`."),
        Code::UnknownGroup
        | Code::GroupNotInWindow
        | Code::ReadBackFailed
        | Code::MoveInProgress => None,
        other => for_code(other),
    }
}
