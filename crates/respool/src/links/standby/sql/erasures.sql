-- Erasures between the copies of a stream. A mirror brings them to the standby, and the two sides of a fork
-- give each other theirs, so no copy brings a key back.

-- Up to 1,000 finished ones that follow number `_after`.
CREATE OR REPLACE FUNCTION respool.export_erasures(_stream text, _after bigint) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('rows', coalesce(jsonb_agg(to_jsonb(page) ORDER BY seq), '[]'), 'last', max(seq), 'whole', count(*) < 1000)
    FROM (SELECT e.* FROM respool.find_stream(_stream) s JOIN respool.erasures e ON e.stream_id = s.id
          WHERE seq > _after ORDER BY seq LIMIT 1000) page
$$;

-- The id below which `_copy` has only messages from before an erasure that was made on a copy of `_made_on`.
CREATE OR REPLACE FUNCTION respool.erased_below(_copy respool.copies, _made_on respool.copies, _erasure respool.erasures)
RETURNS bigint LANGUAGE sql STABLE AS $$
    -- All that an outdated copy has is from before. Past a later fork, the ids are other messages'.
    SELECT CASE WHEN _erasure.term > _made_on.term THEN (respool.head_of(_copy.id)).next_id ELSE least(_erasure.below_id, (
        SELECT min(fork_id) FROM respool.forks f WHERE f.stream_id = _made_on.id AND f.term > _erasure.term)) END
$$;

-- Records those that this copy lacks, for `continue_erasure` to carry out. The other side of a fork may
-- never have heard of its window, so they go to the streams with the same messages too. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.import_erasures(_stream text, _rows jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _own respool.copies := respool.lock_copy(_stream);
    _copy respool.copies;
    _erasure respool.erasures;
BEGIN
    FOR _copy IN
        SELECT c.* FROM unnest(CASE _own.role WHEN 'standby' THEN ARRAY[_own.id] WHEN 'former' THEN respool.holding_copies(_own.id)
                               ELSE respool.sharing_ids(_own.id) END) one, respool.copy_by_id(one) c
        WHERE _rows <> '[]'
    LOOP
        PERFORM respool.lock_copy(_copy.name);
        WHILE NOT (respool.drain_piece(_copy.stream))._complete LOOP
        END LOOP;
        FOR _erasure IN
            INSERT INTO respool.erasures (
                stream_id, uid, digest, key_number, share, at, actor, reason, term, counts, spans, unsearched, below_id, is_original)
            SELECT _copy.id, uid, digest, key_number, key_number % (_copy.stream).shares, at, actor, reason,
                   _copy.term, counts, ids, ids, below, false
            FROM jsonb_populate_recordset(NULL::respool.erasures, _rows) e, respool.erased_below(_copy, _own, e) below, LATERAL (
                -- What was compacted or has expired there may still be here, and what waited at a fork may have fired since.
                SELECT CASE WHEN (_copy.id, _copy.term, _copy.role) <> (_own.id, e.term, 'standby') OR (_copy.stream).compact
                    THEN respool.span(1, (respool.head_of(_copy.id)).next_id)
                    ELSE spans + respool.span(1, (SELECT greatest(primary_floor, _copy.floor) FROM respool.standbys WHERE stream_id = _copy.id))
                    END) AS to_search (ids)
            WHERE _copy.id = _own.id OR e.term <> _own.term
            ON CONFLICT DO NOTHING RETURNING *
        LOOP
            PERFORM respool.erase_delays(_erasure, NULL);
        END LOOP;
    END LOOP;
END
$$;

-- How many of its primary's erasures a standby has finished; NULL while it is at work on any.
CREATE OR REPLACE FUNCTION respool.erasures_done(_stream text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT erasures_copied FROM respool.find_stream(_stream) s JOIN respool.standbys b ON b.stream_id = s.id
    WHERE NOT respool.is_erasing(s.id)
$$;

-- Erases a key from what a failover has stranded here. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.erase_set_aside(_log respool.streams, _erasure respool.erasures)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _chunk respool.stranded;
    _body bytea;
BEGIN
    DELETE FROM respool.stranded_delays
    WHERE stream_id = _log.id AND respool.key_digest(convert_to(key, 'UTF8')) = _erasure.digest;
    FOR _chunk IN SELECT * FROM respool.stranded WHERE stream_id = _log.id AND share = _erasure.share LOOP
        SELECT string_agg(CASE WHEN is_erased THEN respool.stub() ELSE record END, '' ORDER BY n) INTO _body
        FROM (SELECT *, (respool.key_digest(respool.key_of(record)) = _erasure.digest) IS TRUE AS is_erased
              FROM respool.pick(_log.name, respool.new_chunk(
                  _share => _chunk.share, _first_id => _chunk.first_id, _offsets => _chunk.offsets, _time => _chunk.time,
                  _times => _chunk.times, _body => _chunk.body, _format => _chunk.format, _checksum => _chunk.checksum),
                  ARRAY(SELECT generate_subscripts(_chunk.offsets, 1)))) each
        HAVING bool_or(is_erased);
        CONTINUE WHEN _body IS NULL;
        PERFORM respool.forget_idempotency_keys(_log, ARRAY(
            SELECT respool.pack_texts(NULL, idempotency_key, NULL, NULL, '') FROM respool.unpack(_chunk.body)
            WHERE respool.key_digest(convert_to(key, 'UTF8')) = _erasure.digest));
        UPDATE respool.stranded SET body = _body, checksum = respool.checksum(first_id, share, format, offsets, time, times, _body)
        WHERE (stream_id, term, first_id) = (_chunk.stream_id, _chunk.term, _chunk.first_id);
    END LOOP;
END
$$;
