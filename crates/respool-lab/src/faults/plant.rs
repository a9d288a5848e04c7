//! Bugs that can be planted in the schema, to show that the checker finds them.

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
}

impl Plant {
    pub(super) fn sql(self) -> &'static str {
        match self {
            Self::NoFence => {
                "CREATE OR REPLACE FUNCTION respool.fence(
                     _group_id integer, _share integer, _epoch bigint, _token bigint)
                 RETURNS void LANGUAGE sql AS ''"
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
        }
    }
}
