//! `respool rewind`, `skip`, `move`, `undo` and `apply`: five ways to a plan.

mod procedure;

use std::path::PathBuf;

use respool::{Group, MessageId, MoveId, Plan, Position, Propose, Raw, Share};

pub(crate) use self::procedure::Procedure;
use crate::choices::PlanChoices;
use crate::context::{Context, GroupArgs, open};
use crate::fault::{self, Fault, Result};
use crate::input;

#[derive(Debug, clap::Args)]
pub(crate) struct ToArgs {
    #[command(flatten)]
    name: GroupArgs,
    /// The next message to deliver: earliest, head, id:101, back:500, forward:500, a time with its
    /// zone, "10m ago", or as-of:TIME
    #[arg(long, value_name = "POS")]
    to: String,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Debug, clap::Args)]
pub(crate) struct RewindArgs {
    #[command(flatten)]
    to: ToArgs,
    /// Replay as first deliveries, into tables that you empty; effects stay off where they are done
    #[arg(long)]
    rebuild: bool,
}

/// Move a group in either direction, or each share to a position from a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool move orders indexer --from-file positions.csv")]
pub(crate) struct MoveArgs {
    #[command(flatten)]
    name: GroupArgs,
    /// The next message to deliver, as for `rewind`
    #[arg(
        long,
        value_name = "POS",
        required_unless_present = "from_file",
        conflicts_with = "from_file"
    )]
    to: Option<String>,
    /// CSV or JSON, as `group export` writes it; - for standard input
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
    #[command(flatten)]
    choices: Choices,
}

/// Move a group back to where it stood before a move
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool undo orders indexer")]
pub(crate) struct UndoArgs {
    #[command(flatten)]
    name: GroupArgs,
    /// The move's number in `respool history` [default: the latest]
    #[arg(value_name = "MOVE")]
    id: Option<u64>,
    #[command(flatten)]
    choices: Choices,
}

/// Apply a plan that --save wrote, if it still holds
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool apply rewind.json")]
pub(crate) struct ApplyArgs {
    /// The saved plan; - for standard input
    file: PathBuf,
    #[command(flatten)]
    procedure: Procedure,
}

/// What any move can be told.
#[derive(Debug, clap::Args)]
pub(super) struct Choices {
    #[command(flatten)]
    pub(super) planning: PlanChoices,
    /// Write the plan to a file for `respool apply`, and change nothing
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    procedure: Procedure,
}

impl Choices {
    async fn run(self, context: &Context, propose: Propose) -> Result {
        let plan = self.planning.plan(propose).await?;
        self.carry_out(context, plan).await
    }

    pub(super) async fn carry_out(self, context: &Context, plan: Plan) -> Result {
        match self.save {
            Some(path) => procedure::save(context, &plan, &path),
            None => self.procedure.run(context, plan).await,
        }
    }
}

impl RewindArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        match self.rebuild {
            true => self.to.run(context, |group, to| group.rewind(to).rebuild()).await,
            false => self.to.run(context, Group::rewind).await,
        }
    }
}

impl ToArgs {
    pub(super) async fn run(
        self,
        context: &Context,
        verb: fn(&Group<Raw>, Position) -> Propose,
    ) -> Result {
        let position = self.to.parse()?;
        let group = context.group(&self.name).await?;
        self.choices.run(context, verb(&group, position)).await
    }
}

impl MoveArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { name, to, from_file, choices } = self;
        let Some(path) = from_file else {
            return ToArgs { name, to: to.unwrap_or_default(), choices }
                .run(context, Group::move_to)
                .await;
        };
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
        choices.run(context, stream.group(&name.group).move_shares(targets)).await
    }
}

impl UndoArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let group = context.group(&self.name).await?;
        self.choices.run(context, group.undo(self.id.map(MoveId::new))).await
    }
}

impl ApplyArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let saved = input::read_text(open(&self.file)?, "a saved plan")?;
        let plan = context.client().await?.load_plan(&saved).await?;
        self.procedure.run(context, plan).await
    }
}
