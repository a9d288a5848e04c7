//! Bugs that can be planted in the schema, to show that the checker finds them.

use super::setup::{MAILER, PAGER, PRINTER, TEXTER, WORKER};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Plant {
    /// A member that has lost its lease can still commit.
    NoFence,
    /// Some messages of transactions never reach the inbox.
    LossyInbox,
    /// The inbox is drained backwards.
    Reordering,
    /// The record of a move overstates its repeats.
    Miscount,
    /// The mailer's messages are not taken to be uncertain after a failover.
    BlindFailover,
    /// The worker's uncertain messages keep their effects after a failover, and only get the flag.
    FlaggedFailover,
    /// The texter's messages come again after a crash with no flag.
    NoFlag,
    /// One crash makes all of the pager's later messages uncertain.
    WideFlag,
    /// The printer's uncertain messages are passed with effects off, and not held.
    NoHold,
}

impl Plant {
    pub(super) fn sql(self) -> String {
        let script = match self {
            Self::NoFence => {
                "CREATE OR REPLACE FUNCTION respool.fence(
                     _group_id integer, _share integer, _epoch bigint, _token bigint)
                 RETURNS void LANGUAGE sql AS '';
                 CREATE OR REPLACE FUNCTION respool.fail_lease(_share integer)
                 RETURNS void LANGUAGE sql AS '';
                 CREATE OR REPLACE FUNCTION respool.fail_member() RETURNS void LANGUAGE sql AS ''"
            }
            Self::LossyInbox => {
                "CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                 CREATE TRIGGER lose BEFORE INSERT ON respool.inbox
                 FOR EACH ROW WHEN (NEW.seq % 10 = 0) EXECUTE FUNCTION lose()"
            }
            Self::Reordering => {
                "ALTER TABLE respool.inbox ALTER seq SET INCREMENT -1 RESTART 1000000000"
            }
            Self::Miscount => {
                "CREATE FUNCTION miscount() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     NEW.impact = jsonb_set(
                         NEW.impact, '{repeat}', to_jsonb((NEW.impact -> 'repeat')::int + 1));
                     RETURN NEW;
                 END $$;
                 CREATE TRIGGER miscount BEFORE INSERT ON respool.moves
                 FOR EACH ROW WHEN (NEW.kind = 'rewind') EXECUTE FUNCTION miscount()"
            }
            Self::BlindFailover => {
                let change = "NEW.effects_off = NEW.effects_off * NEW.done; NEW.doubted = '{}'";
                return spoil("leases", MAILER, change);
            }
            Self::FlaggedFailover => {
                return spoil("leases", WORKER, "NEW.effects_off = NEW.effects_off * NEW.done");
            }
            Self::NoFlag => return spoil("leases", TEXTER, "NEW.interrupted = '{}'"),
            Self::WideFlag => {
                let change = "IF NOT isempty(NEW.interrupted) THEN
                                  NEW.interrupted = '{[1,1000000)}' - NEW.done;
                                  NEW.effects_off = NEW.effects_off * NEW.done;
                              END IF";
                return spoil("leases", PAGER, change);
            }
            Self::NoHold => return spoil("deliveries", PRINTER, "NEW.held_at = NULL"),
        };
        script.to_owned()
    }
}

/// Changes each row that is written for `group`. One bug to a group lets a round try them all.
fn spoil(table: &str, group: &str, change: &str) -> String {
    format!(
        "CREATE FUNCTION spoil_{group}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF (SELECT name FROM respool.groups WHERE id = NEW.group_id) = '{group}' THEN
                 {change};
             END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER spoil_{group} BEFORE INSERT OR UPDATE ON respool.{table}
         FOR EACH ROW EXECUTE FUNCTION spoil_{group}()"
    )
}
