-- Erasing a key. The record comes first, and the work follows a page at a time, so whoever finds an unfinished
-- record can finish it. It holds only a digest of the key, and covers only the messages that were there.

-- Whether an erasure takes a message that has its key: one that was in the log, or was waiting to enter it.
CREATE OR REPLACE FUNCTION respool.is_covered(_erasure respool.erasures, _id bigint, _record bytea) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _id < _erasure.below_id
        OR EXISTS (SELECT FROM respool.unpack(_record) WHERE (headers ->> 'respool-produced')::timestamptz <= _erasure.at)
$$;

-- Ends the delayed messages and schedules that an erasure covers, and says how many. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.erase_delays(_erasure respool.erasures, _key text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.stream_by_id(_erasure.stream_id);
    _uids uuid[] := respool.delays_of_key(_log, _erasure.digest, _key, _erasure.at);
BEGIN
    IF respool.takes_commits(_log.id) THEN
        PERFORM respool.end_delays(_log.id, _uids);
    ELSE
        -- Only its primary numbers a standby's changes.
        PERFORM respool.write_delayed(_log.id, ARRAY(
            SELECT respool.ended_delay(uid, change) FROM respool.delayed WHERE stream_id = _log.id AND uid = ANY (_uids)));
    END IF;
    RETURN cardinality(_uids);
END
$$;

-- Records the erasure `_uid` on the stream and on those that hold the same messages. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.begin_erasure(_stream text, _key text, _uid uuid, _client text, _reason text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _erasure respool.erasures;
BEGIN
    PERFORM respool.admit_change(_log.id);
    WHILE NOT (respool.drain_piece(_log))._complete LOOP
    END LOOP;
    FOR _erasure IN
        INSERT INTO respool.erasures (
            stream_id, uid, digest, key_number, share, at, actor, reason, term, counts, spans, unsearched, below_id, is_original)
        SELECT s.id, _uid, respool.key_digest(convert_to(_key, 'UTF8')), respool.key_number(_key), respool.share_of(_key, s.shares),
               clock_timestamp(), respool.actor(_client), _reason, respool.term_of(s.id), '{}', '{}',
               respool.span(1, h.next_id), h.next_id, true
        FROM unnest(respool.holding_copies(_log.id)) one, respool.stream_by_id(one) s, respool.head_of(one) h
        ON CONFLICT DO NOTHING RETURNING *
    LOOP
        -- At once, or one might fire behind the search.
        PERFORM respool.lock_stream((respool.stream_by_id(_erasure.stream_id)).name);
        _erasure.counts := respool.add_counts('{}', jsonb_build_object('delayed', respool.erase_delays(_erasure, _key)));
        UPDATE respool.erasures SET counts = _erasure.counts WHERE stream_id = _erasure.stream_id AND uid = _uid;
    END LOOP;
END
$$;

-- Removes whatever the groups keep of a share's messages `_ids`, and has the members read on afresh.
-- Needs the locks of the groups. Locks their batches, jobs and leases, then deliveries.
CREATE OR REPLACE FUNCTION respool.forget_messages(_log respool.streams, _share integer, _ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _gone int8multirange := respool.id_set(_ids);
    _group respool.groups;
BEGIN
    FOR _group IN SELECT * FROM respool.groups WHERE stream_id = _log.id ORDER BY id LOOP
        UPDATE respool.batches b SET items = ARRAY(
            SELECT CASE WHEN i.id <@ _gone THEN jsonb_populate_record(i, '{"step": "pass", "lane": null}') ELSE i END
            FROM unnest(respool.items_of(b)) i)
        WHERE member_id IN (SELECT id FROM respool.members WHERE group_id = _group.id) AND NOT is_committed
          AND EXISTS (SELECT FROM unnest(respool.items_of(b)) i WHERE i.id <@ _gone);
        DELETE FROM respool.read_ahead WHERE member_id IN (SELECT id FROM respool.members WHERE group_id = _group.id);
        PERFORM respool.lock_jobs(_group.id), respool.redeem_receipts(_group, '{}'), respool.unstage(_group.id);
        -- This waits for the commits that are past their fence, and have not seen the erasure.
        PERFORM FROM respool.leases WHERE group_id = _group.id ORDER BY share FOR UPDATE;
        -- A member in Rust hands its jobs in all the same.
        DELETE FROM respool.jobs j WHERE group_id = _group.id AND id <@ _gone
          AND (SELECT claim FROM respool.members WHERE id = j.member_id) IS NOT NULL;
        UPDATE respool.jobs SET record = NULL WHERE group_id = _group.id AND id <@ _gone;
        PERFORM respool.delete_rows(_group.id, _ids), respool.unblock_rows(_group.id);
        UPDATE respool.groups SET generation = generation + 1 WHERE id = _group.id;
    END LOOP;
    DELETE FROM respool.left_jobs WHERE stream_id = _log.id AND id = ANY (_ids);
    PERFORM respool.forget_in_links(_log.id, _ids);
END
$$;

CREATE OR REPLACE FUNCTION respool.forget_idempotency_keys(_log respool.streams, _records bytea[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.idempotency_keys WHERE stream_id = coalesce(_log.key_space, _log.id)
      AND key = ANY (ARRAY(SELECT m.idempotency_key FROM unnest(_records) record, respool.unpack(record) m))
$$;

-- Counts and removes a share's messages `_ids`, and returns the record with those counts.
-- Needs the locks of the groups and of the storage.
CREATE OR REPLACE FUNCTION respool.erase_messages(_log respool.streams, _erasure respool.erasures, _ids bigint[])
RETURNS respool.erasures LANGUAGE plpgsql AS $$
BEGIN
    IF _ids = '{}' THEN
        RETURN _erasure;
    ELSIF _erasure.is_original THEN
        _erasure.counts := respool.add_counts(_erasure.counts, respool.count_erased(_log, _erasure.share, _ids));
        _erasure.spans := _erasure.spans + (SELECT respool.span(min(id), max(id) + 1) FROM unnest(_ids) id);
    END IF;
    PERFORM respool.forget_idempotency_keys(_log, ARRAY(
        SELECT record FROM respool.records(_log, _ids, array_fill(_erasure.share, ARRAY[cardinality(_ids)]), NULL)
        UNION ALL
        SELECT d.record FROM respool.groups g JOIN respool.deliveries d ON d.group_id = g.id
        WHERE g.stream_id = _log.id AND d.id = ANY (_ids)));
    PERFORM respool.forget_messages(_log, _erasure.share, _ids);
    PERFORM respool.hollow(_log, _erasure.share, _ids);
    RETURN _erasure;
END
$$;

-- The last step: the copies that outlive the log, and the groups' records. Needs the stream lock too.
CREATE OR REPLACE FUNCTION respool.finish_erasure(_log respool.streams, _erasure respool.erasures)
RETURNS respool.erasures LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.lock_jobs(id), respool.redeem_receipts(g, '{}') FROM respool.groups g WHERE stream_id = _log.id AND respool.has_open_receipts(id);
    _erasure := respool.erase_messages(_log, _erasure, respool.copied_ids(_log, _erasure));
    DELETE FROM respool.latest_keys WHERE stream_id = _log.id AND digest = _erasure.digest AND id < _erasure.below_id;
    -- One that fired after a fork may have hidden a message which stays.
    PERFORM respool.void_key_index(_log.id) FROM respool.latest_keys k, respool.records(_log, ARRAY[k.id], ARRAY[_erasure.share], NULL) r
    WHERE k.stream_id = _log.id AND digest = _erasure.digest AND respool.key_of(r.record) IS NULL;
    PERFORM respool.erase_in_links(_log, _erasure);

    IF _erasure.is_original THEN
        INSERT INTO respool.moves (group_id, id, kind, actor, reason, impact)
        SELECT g.id, respool.next_move(g.id), 'erasure', _erasure.actor, _erasure.reason, jsonb_build_object(
            'skip', c.unread + c.dead, 'cancelled', c.repeats, 'dismissed', c.held)
        FROM jsonb_populate_recordset(NULL::respool.erased_of_group, _erasure.counts -> 'groups') c
        JOIN respool.groups g ON g.stream_id = _log.id AND g.name = c."group" WHERE respool.is_live(g);
        UPDATE respool.groups SET generation = generation + 1 WHERE stream_id = _log.id AND _erasure.counts -> 'groups' <> '[]';
    END IF;
    _erasure.seq := (SELECT coalesce(max(seq), 0) + 1 FROM respool.erasures WHERE stream_id = _log.id);
    -- So that a mirror sees news.
    PERFORM respool.save_head(respool.head_of(_log.id), NULL);
    RETURN _erasure;
END
$$;

CREATE OR REPLACE FUNCTION respool.is_erasing(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.erasures WHERE stream_id = _stream_id AND seq IS NULL)
$$;

-- Does the next page of the stream's oldest unfinished erasure, and says whether there was one. It is quicker
-- with its `_key`. It searches with no lock, and then locks the groups and the storage; at the end, the stream first.
CREATE OR REPLACE FUNCTION respool.continue_erasure(_stream text, _key text DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _erasure respool.erasures;
    _page record;
BEGIN
    PERFORM pg_advisory_xact_lock('respool.erasures'::regclass::oid::integer, _log.id);
    SELECT * INTO _erasure FROM respool.erasures WHERE stream_id = _log.id AND seq IS NULL ORDER BY at LIMIT 1;
    IF NOT FOUND OR NOT respool.may_erase(_log.id, _erasure.uid) THEN
        RETURN false;
    END IF;
    _key := CASE WHEN respool.key_digest(convert_to(_key, 'UTF8')) = _erasure.digest THEN _key END;

    IF isempty(_erasure.unsearched) THEN
        _log := respool.lock_stream(_stream);
        PERFORM FROM respool.groups WHERE stream_id = _log.id ORDER BY id FOR NO KEY UPDATE;
        PERFORM respool.lock_storage(_log.id);
        _erasure := respool.finish_erasure(_log, _erasure);
    ELSE
        _page := respool.search_page(_log, _erasure.share, _erasure.unsearched, _erasure.digest, _key);
        IF _page._end > _erasure.below_id THEN
            _page._found := ARRAY(
                SELECT id FROM respool.records(_log, _page._found, array_fill(_erasure.share, ARRAY[cardinality(_page._found)]), NULL)
                WHERE respool.is_covered(_erasure, id, record) ORDER BY id);
        END IF;
        IF _page._found <> '{}' THEN
            PERFORM FROM respool.groups WHERE stream_id = _log.id ORDER BY id FOR NO KEY UPDATE;
            PERFORM respool.lock_storage(_log.id);
            -- A failback may have cut the log meanwhile.
            IF (SELECT below_id FROM respool.erasures WHERE stream_id = _log.id AND uid = _erasure.uid) <> _erasure.below_id THEN
                RETURN true;
            END IF;
            _erasure := respool.erase_messages(respool.find_stream(_stream), _erasure, _page._found);
        END IF;
        _erasure.unsearched := _erasure.unsearched - respool.span(1, _page._end);
    END IF;
    UPDATE respool.erasures SET unsearched = unsearched * _erasure.unsearched, counts = _erasure.counts, spans = _erasure.spans, seq = _erasure.seq
    WHERE stream_id = _log.id AND uid = _erasure.uid;
    RETURN true;
END
$$;

-- A member that had a message in hand when it was erased must not store it again.
CREATE OR REPLACE FUNCTION respool.drop_erased_row() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF respool.is_stub(respool.label_of(NEW.record)) OR EXISTS (
        SELECT FROM respool.groups g, LATERAL (
            SELECT FROM respool.erasures e WHERE stream_id = g.stream_id AND digest = respool.key_digest(respool.key_of(NEW.record))
              AND respool.is_covered(e, NEW.id, NEW.record) OFFSET 0) covering
        WHERE g.id = NEW.group_id)
    THEN
        DELETE FROM respool.deliveries WHERE group_id = NEW.group_id AND id = NEW.id;
    END IF;
    RETURN NULL;
END
$$;

-- Replacing it would lock out every commit.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'respool.deliveries'::regclass AND tgname = 'drop_erased') THEN
        CREATE TRIGGER drop_erased AFTER INSERT OR UPDATE OF record ON respool.deliveries
        FOR EACH ROW WHEN (NEW.record IS NOT NULL) EXECUTE FUNCTION respool.drop_erased_row();
    END IF;
END
$$;

-- The stream's latest `_limit` erasures, newest first, or the one `_uid`.
CREATE OR REPLACE FUNCTION respool.list_erasures(_stream text, _uid uuid, _limit integer) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT e.counts || jsonb_build_object(
            'stream', s.name, 'id', uid, 'time', at, 'actor', actor, 'reason', reason, 'is_finished', seq IS NOT NULL,
            'awaited_standbys', respool.standbys_to_erase(s.id, seq))
        FROM respool.find_stream(_stream) s JOIN respool.erasures e ON e.stream_id = s.id
        WHERE _uid IS NULL OR uid = _uid ORDER BY at DESC LIMIT _limit))
$$;
CALL respool.allow('list_erasures', '{consumer}');
