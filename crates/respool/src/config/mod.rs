//! All settings as one value, which can be kept in a file, compared with a database and applied.

mod apply;
pub(crate) mod calls;
mod diff;
mod plan;

use std::collections::BTreeMap;

pub use self::apply::ApplyConfig;
pub(crate) use self::calls::read_stored;
pub use self::diff::{ChangeKind, ConfigChange, ConfigItem, SettingChange};
pub use self::plan::{ConfigPlan, ProposeConfig};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::{GroupName, check_name};
use crate::group::settings::GroupConfig;
use crate::links::standby::policy::Policy;
use crate::log::draft::Draft;
use crate::log::message::Content;
use crate::log::payload::Encode;
use crate::log::schedule::{CatchUp, Definition, content_of};
use crate::log::settings::StreamConfig;

/// Streams, groups, policies and schedules as they are meant to be. It holds no position and no
/// pause.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = respool_embedded::Server::temporary()?;
/// # let client = respool::Client::connect(&server.url()).await?;
/// use respool::{Config, GroupConfig, StreamConfig};
///
/// let mut config = Config::default();
/// config.add_stream("orders", StreamConfig::default().shares(16))?;
/// config.add_group("orders", "indexer", GroupConfig::default().max_attempts(3))?;
/// client.plan_config(config.clone()).await?.apply().await?;
/// assert!(client.plan_config(config).await?.changes().is_empty());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    streams: BTreeMap<String, StreamConfig>,
    groups: BTreeMap<GroupName, GroupConfig>,
    /// By stream and group.
    policies: BTreeMap<(String, Option<String>), Policy>,
    schedules: BTreeMap<String, ScheduleConfig>,
}

impl Config {
    /// Declares a stream. Like the other `add_` methods, it checks the settings, and replaces an
    /// earlier declaration of that name.
    pub fn add_stream(&mut self, name: &str, config: StreamConfig) -> Result<()> {
        check_name("stream", name)?;
        config.check()?;
        self.streams.insert(name.to_owned(), config);
        Ok(())
    }

    /// Declares a group of a stream that is declared. Its start is used only to create it.
    pub fn add_group(&mut self, stream: &str, name: &str, config: GroupConfig) -> Result<()> {
        self.require_stream(stream)?;
        check_name("group", name)?;
        config.check()?;
        self.groups.insert(GroupName::new(stream, name), config);
        Ok(())
    }

    /// Declares the restart policy of a stream, or of a group, that is declared.
    pub fn add_policy(&mut self, stream: &str, group: Option<&str>, policy: Policy) -> Result<()> {
        self.require_stream(stream)?;
        let name = group.map(|group| GroupName::new(stream, group));
        if let Some(name) = name.filter(|name| !self.groups.contains_key(name)) {
            return Err(Error::new(
                Code::UnknownGroup,
                format!("{name} is not declared"),
                "Declare it.",
            ));
        }
        policy.check()?;
        self.policies.insert((stream.to_owned(), group.map(str::to_owned)), policy);
        Ok(())
    }

    /// Declares a schedule of a stream that is declared.
    pub fn add_schedule(&mut self, name: &str, schedule: ScheduleConfig) -> Result<()> {
        self.require_stream(&schedule.stream)?;
        schedule.definition(name)?;
        self.schedules.insert(name.to_owned(), schedule);
        Ok(())
    }

    fn require_stream(&self, name: &str) -> Result<()> {
        check_name("stream", name)?;
        if self.streams.contains_key(name) {
            return Ok(());
        }
        Err(Error::new(
            Code::UnknownStream,
            format!("stream \"{name}\" is not declared"),
            "Declare it.",
        ))
    }

    /// Its streams, in order.
    pub fn streams(&self) -> impl Iterator<Item = (&str, &StreamConfig)> {
        self.streams.iter().map(|(name, config)| (name.as_str(), config))
    }

    /// The groups of one stream, in order.
    pub fn groups(&self, stream: &str) -> impl Iterator<Item = (&str, &GroupConfig)> {
        let from = GroupName::new(stream, "");
        let own = self
            .groups
            .range(from.clone()..)
            .take_while(move |(name, _)| name.stream == from.stream);
        own.map(|(name, config)| (&*name.group, config))
    }

    /// The own policy of a stream or a group.
    pub fn policy(&self, stream: &str, group: Option<&str>) -> Option<&Policy> {
        self.policies.get(&(stream.to_owned(), group.map(str::to_owned)))
    }

    /// Its schedules, in order.
    pub fn schedules(&self) -> impl Iterator<Item = (&str, &ScheduleConfig)> {
        self.schedules.iter().map(|(name, schedule)| (name.as_str(), schedule))
    }
}

/// A schedule's settings, as [`Stream::schedule`](crate::Stream::schedule) takes them.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ScheduleConfig {
    /// The stream that it produces to.
    pub stream: String,
    /// Its expression.
    pub cron: String,
    /// The time zone in which that is read. Default: UTC.
    pub zone: String,
    /// What it does after downtime. Default: one catch-up.
    pub catch_up: CatchUp,
    /// The message that it produces.
    pub content: Content,
}

impl ScheduleConfig {
    /// One that produces a payload (`&T`) or a [`Draft`] at each occurrence of `cron`.
    pub fn new<'d, T: Encode + 'd>(
        stream: &str,
        cron: &str,
        message: impl Into<Draft<'d, T>>,
    ) -> Result<Self> {
        Ok(Self {
            stream: stream.to_owned(),
            cron: cron.split_whitespace().collect::<Vec<_>>().join(" "),
            zone: "UTC".to_owned(),
            catch_up: CatchUp::default(),
            content: content_of(&message.into())?,
        })
    }

    fn definition(&self, name: &str) -> Result<Definition> {
        Definition::new(name, &self.cron, &self.zone, self.catch_up)
    }
}
