//! `respool rewind`, `skip`, `replay`, `move`, `undo` and `apply`: six ways to a plan.

mod procedure;

use std::path::PathBuf;

use respool::{GroupsPlan, MessageId, MoveId, Plan, Propose, Share};

pub(crate) use self::procedure::Procedure;
use super::kafka::groups as in_kafka;
use crate::choices::{Movement, PlanChoices};
use crate::context::{Chosen, Context, GroupArgs, GroupsArgs, open};
use crate::fault::{self, Fault, Result};
use crate::input;
use crate::kafka::{self, OnKafka};

#[derive(Debug, clap::Args)]
pub(crate) struct RewindArgs {
    #[command(flatten)]
    names: GroupsArgs,
    /// The next message to deliver: earliest, head, id:101, back:500, forward:500, a time with its
    /// zone, "10m ago", or as-of:TIME
    #[arg(long, value_name = "POS")]
    to: String,
    /// Deliver as for the first time, into tables that you empty; effects stay off where they are done
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    kafka: OnKafka,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Debug, clap::Args)]
pub(crate) struct SkipArgs {
    #[command(flatten)]
    names: GroupsArgs,
    /// The next message to deliver, as for `rewind`
    #[arg(long, value_name = "POS", required_unless_present = "id")]
    to: Option<String>,
    /// Pass over only this message, and move no position; repeat it for more
    #[arg(long, value_name = "ID", value_delimiter = ',', conflicts_with_all = ["to", "all_groups", "share", "brokers"])]
    id: Vec<u64>,
    #[command(flatten)]
    kafka: OnKafka,
    #[command(flatten)]
    choices: Choices,
}

/// Deliver a span, a key or a subject again, beside the new messages
///
/// No position moves. `respool watch` follows it, and `respool undo` calls it off.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  respool replay orders indexer --from earliest --key c7 --dry-run"
)]
#[command(mut_arg("deliveries", |arg| arg.hide(true)))]
pub(crate) struct ReplayArgs {
    #[command(flatten)]
    names: GroupsArgs,
    /// The first message, as for `rewind --to`
    #[arg(long, value_name = "POS", conflicts_with = "deliveries")]
    from: String,
    /// End just before this message [default: head]
    #[arg(long, value_name = "POS")]
    until: Option<String>,
    /// Only messages with this key
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Only messages whose subject matches, as in 'order.*' or 'order.>'; repeat it for more
    #[arg(long, value_name = "PATTERN")]
    subject: Vec<String>,
    #[command(flatten)]
    choices: Choices,
}

/// Move a group in either direction, or each share to a position from a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool move orders indexer --from-file positions.csv")]
pub(crate) struct MoveArgs {
    #[command(flatten)]
    names: GroupsArgs,
    /// The next message to deliver, as for `rewind`
    #[arg(
        long,
        value_name = "POS",
        required_unless_present = "from_file",
        conflicts_with = "from_file"
    )]
    to: Option<String>,
    /// CSV or JSON, as `group export` writes it, or Kafka's offsets with --kafka; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "all_groups")]
    from_file: Option<PathBuf>,
    #[command(flatten)]
    kafka: OnKafka,
    #[command(flatten)]
    choices: Choices,
}

/// Move a group back to where it stood before a move, or call a replay off
///
/// With --all-groups it takes back the latest plan, in the groups that this moved.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool undo orders indexer")]
pub(crate) struct UndoArgs {
    #[command(flatten)]
    names: GroupsArgs,
    /// The move's number in `respool history` [default: the latest]
    #[arg(value_name = "MOVE")]
    id: Option<u64>,
    #[command(flatten)]
    kafka: OnKafka,
    #[command(flatten)]
    choices: Choices,
}

/// Apply a plan that --save wrote, if it still holds
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool apply rewind.json")]
pub(crate) struct ApplyArgs {
    /// The saved plan; - for standard input
    file: PathBuf,
    /// For a plan that concerns Kafka: its brokers [default: those that the plan names]
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    #[command(flatten)]
    procedure: Procedure,
}

/// What any move can be told.
#[derive(Debug, clap::Args)]
pub(super) struct Choices {
    #[command(flatten)]
    pub(super) planning: PlanChoices,
    #[command(flatten)]
    outcome: Outcome,
}

/// Whether a plan is saved or applied.
#[derive(Debug, clap::Args)]
pub(super) struct Outcome {
    /// Write the plan to a file for `respool apply`, and change nothing
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    procedure: Procedure,
}

impl Outcome {
    pub(super) async fn of_kafka_plan(
        self,
        context: &Context,
        plan: respool::kafka::Plan,
    ) -> Result {
        match self.save {
            Some(path) => procedure::save(context, &(&plan).into(), &plan.save(), &path),
            None => self.procedure.run_with_kafka(context, plan).await,
        }
    }
}

impl Choices {
    async fn run_anywhere(
        self,
        context: &Context,
        names: &GroupsArgs,
        kafka: OnKafka,
        movement: Movement,
    ) -> Result {
        match kafka.brokers {
            Some(brokers) => {
                self.run_in_kafka(context, &brokers, names, |group| {
                    in_kafka::propose(group, &movement)
                })
                .await
            }
            None => self.run(context, names, movement).await,
        }
    }

    async fn run_in_kafka(
        self,
        context: &Context,
        brokers: &str,
        names: &GroupsArgs,
        propose: impl FnOnce(&respool::kafka::Group) -> Result<respool::kafka::Propose>,
    ) -> Result {
        let run = async {
            let group = in_kafka::chosen(context, brokers, names).await?;
            let plan = in_kafka::with_choices(propose(&group)?, &self.planning)?.await?;
            self.outcome.of_kafka_plan(context, plan).await
        };
        run.await.map_err(Fault::about_kafka)
    }

    async fn run(self, context: &Context, names: &GroupsArgs, movement: Movement) -> Result {
        match context.chosen(names).await? {
            Chosen::One(group) => self.run_one(context, movement.of_group(&group)).await,
            Chosen::Many(groups) => {
                let plan = self.planning.onto(movement.of_groups(&groups)).await?;
                self.carry_out_for_groups(context, plan).await
            }
        }
    }

    async fn run_one(self, context: &Context, propose: Propose) -> Result {
        let plan = self.planning.onto(propose).await?;
        self.carry_out(context, plan).await
    }

    pub(super) async fn carry_out(self, context: &Context, plan: Plan) -> Result {
        match self.outcome.save {
            Some(path) => procedure::save(context, &(&plan).into(), &plan.save(), &path),
            None => self.outcome.procedure.run(context, plan).await,
        }
    }

    async fn carry_out_for_groups(self, context: &Context, plan: GroupsPlan) -> Result {
        match self.outcome.save {
            Some(path) => procedure::save(context, &(&plan).into(), &plan.save(), &path),
            None => self.outcome.procedure.run_for_groups(context, plan).await,
        }
    }
}

impl RewindArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let movement = Movement::Rewind { to: self.to.parse()?, rebuild: self.rebuild };
        self.choices.run_anywhere(context, &self.names, self.kafka, movement).await
    }
}

impl SkipArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { names, to, id, kafka, choices } = self;
        if let Some(to) = to {
            return choices.run_anywhere(context, &names, kafka, Movement::Skip(to.parse()?)).await;
        }
        let group = context.stream(&names.stream).await?.group(&names.group.unwrap_or_default());
        choices.run_one(context, group.skip_messages(id.into_iter().map(MessageId::new))).await
    }
}

impl ReplayArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { names, from, until, key, subject: subjects, choices } = self;
        let (from, until) = (from.parse()?, until.as_deref().map(str::parse).transpose()?);
        choices.run(context, &names, Movement::Replay { from, until, key, subjects }).await
    }
}

impl MoveArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { names, to, from_file, kafka, choices } = self;
        let Some(path) = from_file else {
            let to = to.unwrap_or_default().parse()?;
            return choices.run_anywhere(context, &names, kafka, Movement::Move(to)).await;
        };
        if let Some(brokers) = &kafka.brokers {
            let propose = |group: &_| in_kafka::propose_from_file(group, &names, &path);
            return choices.run_in_kafka(context, brokers, &names, propose).await;
        }
        let name = GroupArgs { stream: names.stream, group: names.group.unwrap_or_default() };
        let file = open(&path)?;
        let stream = context.stream(&name.stream).await?;
        let status = stream.status().await?;
        let positions = input::read_positions(file, status.config.shares)?;

        // Another group's positions are a fair target; another stream's ids mean nothing here.
        if let Some(other) = positions.stream.filter(|other| *other != name.stream) {
            let cause =
                format!("the file holds positions in stream \"{other}\", not \"{}\"", name.stream);
            return Err(Fault::new(
                fault::BAD_INPUT,
                cause,
                "Check the file, or remove its stream column.",
            ));
        }
        if let Some(other) = positions.group.filter(|other| *other != name.group) {
            crate::output::note(format_args!(
                "The file was exported from group {}.",
                respool::Printable(&other)
            ));
        }
        if let Some(row) = positions.shares.iter().find(|row| row.position > status.head.get()) {
            let cause = format!("line {}: position {} is past the head", row.line, row.position);
            return Err(Fault::new(
                fault::BAD_INPUT,
                cause,
                format!("Choose from 1 to {}.", status.head),
            ));
        }
        let targets = positions
            .shares
            .iter()
            .map(|row| (Share::new(row.share), MessageId::new(row.position)));
        choices.run_one(context, stream.group(&name.group).move_shares(targets)).await
    }
}

impl UndoArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        self.choices
            .run_anywhere(
                context,
                &self.names,
                self.kafka,
                Movement::Undo(self.id.map(MoveId::new)),
            )
            .await
    }
}

impl ApplyArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let saved = input::read_text(open(&self.file)?, "a saved plan")?;
        let file: serde_json::Value = serde_json::from_str(&saved).unwrap_or_default();
        if let Some(named) = file["brokers"].as_str() {
            let run = async {
                let plan = kafka::connect(context, self.brokers.as_deref().unwrap_or(named))
                    .await?
                    .load_plan(&saved)
                    .await?;
                self.procedure.run_with_kafka(context, plan).await
            };
            return run.await.map_err(Fault::about_kafka);
        }
        let client = context.client().await?;
        if file.get("groups").is_some() {
            self.procedure.run_for_groups(context, client.load_groups_plan(&saved).await?).await
        } else {
            self.procedure.run(context, client.load_plan(&saved).await?).await
        }
    }
}
