//! Kafka's own groups, for the commands that take `--kafka`.

use std::path::Path;

use respool::kafka::{Group, GroupStatus, Propose};
use respool::{DeliveryChoice, Printable};

use crate::choices::{Movement, PlanChoices};
use crate::context::{Context, GroupArgs, GroupsArgs, open};
use crate::fault::{self, Fault, Result};
use crate::{input, kafka, output};

fn not_in_kafka(what: &str) -> Fault {
    Fault::new(
        fault::BAD_USAGE,
        format!("Kafka's own groups cannot {what}"),
        "Leave that flag out.",
    )
}

pub(crate) async fn named(context: &Context, brokers: &str, name: &GroupArgs) -> Result<Group> {
    Ok(kafka::connect(context, brokers).await?.group(&name.stream, &name.group))
}

pub(crate) async fn status(
    context: &Context,
    brokers: &str,
    name: &GroupArgs,
) -> Result<GroupStatus> {
    named(context, brokers, name)
        .await?
        .status()
        .await
        .map_err(|error| Fault::from(error).about_kafka())
}

pub(crate) async fn chosen(context: &Context, brokers: &str, names: &GroupsArgs) -> Result<Group> {
    let group = names
        .group
        .as_deref()
        .ok_or_else(|| not_in_kafka("be moved together, as no transaction spans them"))?;
    Ok(kafka::connect(context, brokers).await?.group(&names.stream, group))
}

pub(crate) fn propose(group: &Group, movement: &Movement) -> Result<Propose> {
    match *movement {
        Movement::Rewind { to, rebuild: false } => Ok(group.rewind(to)),
        Movement::Skip(to) => Ok(group.skip(to)),
        Movement::Move(to) => Ok(group.move_to(to)),
        Movement::Undo(id) => Ok(group.undo(id)),
        _ => Err(not_in_kafka("be told which messages are repeats")),
    }
}

pub(crate) fn propose_from_file(group: &Group, names: &GroupsArgs, path: &Path) -> Result<Propose> {
    let offsets = input::read_offsets(
        open(path)?,
        &names.stream,
        names.group.as_deref().unwrap_or_default(),
    )?;
    if offsets.left_out > 0 {
        output::note(format_args!(
            "{} rows are for other topics or groups, and are left out.",
            offsets.left_out
        ));
    }
    Ok(group.move_partitions(offsets.partitions))
}

pub(crate) fn with_choices(mut propose: Propose, choices: &PlanChoices) -> Result<Propose> {
    if choices.suppress_effects {
        return Err(not_in_kafka("be told to leave effects out"));
    } else if choices.deliveries != DeliveryChoice::default() {
        return Err(not_in_kafka("have retries or dead letters"));
    }
    if !choices.share.is_empty() {
        propose = propose.partitions(choices.share.iter().copied());
    }
    if choices.allow_effects {
        propose = propose.allow_effects();
    }
    Ok(choices.reason.as_deref().into_iter().fold(propose, Propose::reason))
}

/// What `kafka-consumer-groups.sh --reset-offsets --from-file` reads. A topic's name needs no quotes.
pub(crate) fn offsets_file(status: &GroupStatus) -> String {
    let topic = Printable(&status.topic);
    let rows = status
        .partitions
        .iter()
        .filter_map(|one| Some(format!("{topic},{},{}", one.partition, one.offset?)));
    rows.collect::<Vec<_>>().join("\n")
}
