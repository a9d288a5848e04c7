-- A chunk's labels, and the filter by which a reader is given only some of its messages. A *filter* is a
-- regular expression for subjects, or NULL for all messages. No filter lets a stub through.

CREATE OR REPLACE FUNCTION respool.checksum_of_labels(_subjects text[], _places smallint[])
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT substr(sha256(convert_to(_subjects::text, 'UTF8') || array_send(_places)), 1, 8)
$$;

CREATE OR REPLACE FUNCTION respool.new_labels(_subjects text[], _versions integer[], _places smallint[])
RETURNS respool.labels LANGUAGE sql STABLE STRICT AS $$
    SELECT ROW(_subjects, _versions, _places, cardinality(array_positions(_places, 0::smallint)),
               respool.checksum_of_labels(_subjects, _places))::respool.labels
$$;

-- From the JSON that log/labels.rs writes.
CREATE OR REPLACE FUNCTION respool.sent_labels(_sent text) RETURNS respool.labels LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _labels respool.labels := json_populate_record(NULL::respool.labels, _sent::json);
BEGIN
    RETURN respool.new_labels(_labels.subjects, _labels.versions, _labels.places);
END
$$;

-- From the label of each message.
CREATE OR REPLACE FUNCTION respool.gather_labels(_each bytea[]) RETURNS respool.labels LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (
        SELECT respool.new_labels(
            coalesce(array_agg(subject ORDER BY place) FILTER (WHERE is_first AND NOT is_stub), '{}'),
            coalesce(array_agg(version ORDER BY place) FILTER (WHERE is_first AND NOT is_stub), '{}'),
            array_agg(CASE WHEN is_stub THEN 0 ELSE place END::smallint ORDER BY n))
        FROM (SELECT *, dense_rank() OVER by_label AS place, rank() OVER by_label = row_number() OVER by_label AS is_first
              FROM (SELECT n, respool.is_stub(label) AS is_stub, respool.subject_in(label) COLLATE "C" AS subject,
                           respool.version_in(label) AS version
                    FROM unnest(_each) WITH ORDINALITY AS given (label, n)) parts
              WINDOW by_label AS (ORDER BY is_stub, subject, version)) placed
        HAVING bool_or(is_stub OR subject IS NOT NULL OR version IS NOT NULL));
END
$$;

-- From a sound chunk's body.
CREATE OR REPLACE FUNCTION respool.labels_in(_body bytea) RETURNS respool.labels LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _bytes bytea := _body || '';
    _at integer := 0;
    _each bytea[] := '{}';
BEGIN
    WHILE _at < length(_bytes) LOOP
        _each := array_append(_each, respool.label_of(_bytes, _at));
        _at := _at + respool.record_length(_bytes, _at);
    END LOOP;
    RETURN respool.gather_labels(_each);
END
$$;

-- Raises unless `_subject` is one, as log/subject.rs has it.
CREATE OR REPLACE FUNCTION respool.check_subject(_subject text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM respool.check_size('subject', length(convert_to(_subject, 'UTF8')), 255);
    IF _subject !~ E'^[^.*>\\x01-\\x20\\x7f]+(\\.[^.*>\\x01-\\x20\\x7f]+)*$' THEN
        PERFORM respool.fail('invalid_message', format('%L is not a subject', _subject),
            'Write words with dots between them, and no spaces, `*` or `>`: order.paid, say.');
    END IF;
END
$$;

-- The filter for some patterns. Raises if one is not a pattern, as log/subject.rs has it.
CREATE OR REPLACE FUNCTION respool.filter_of(_patterns text[]) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _word constant text := E'([^.*>\\x01-\\x20\\x7f]+|\\*)';
    _pattern text;
    _choices text[];
BEGIN
    IF cardinality(_patterns) > 64 THEN
        PERFORM respool.fail('invalid_setting', 'there are more than 64 patterns', 'Cover several with one, such as order.>');
    END IF;
    FOREACH _pattern IN ARRAY _patterns LOOP
        IF (octet_length(_pattern) <= 255 AND _pattern ~ format(E'^(%1$s\\.)*(%1$s|>)$', _word)) IS NOT TRUE THEN
            PERFORM respool.fail('invalid_setting', format('%L is not a pattern of up to 255 bytes', left(_pattern, 80)),
                'Write words with dots between them. `*` is one word, and a last `>` is one or more: order.*.paid or order.>');
        END IF;
        _pattern := regexp_replace(_pattern, E'[!-)+-/:-=?@[-^`{-~]', E'\\\\\\&', 'g');
        _choices := _choices || replace(replace(_pattern, '*', '[^.]+'), '>', '.+');
    END LOOP;
    RETURN '^(?:' || array_to_string(_choices, '|') || ')$';
END
$$;

-- The filter for what both let through.
CREATE OR REPLACE FUNCTION respool.both_filters(_one text, _other text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce('^(?=' || _one || ')' || _other, _one, _other)
$$;

CREATE OR REPLACE FUNCTION respool.matches(_subject text, _filter text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _filter IS NULL OR (_subject COLLATE "C" ~ _filter) IS TRUE
$$;

-- The offsets of those of a chunk's messages that `_filter` lets through. The labels have a checksum of
-- their own, since the body of a chunk that they hide is never looked at.
CREATE OR REPLACE FUNCTION respool.visible_offsets(
    _stream_id integer, _first_id bigint, _offsets integer[], _labels respool.labels, _filter text)
RETURNS integer[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    _subject text;
    _matches boolean[] := '{}';
BEGIN
    IF _labels IS NULL THEN
        RETURN CASE WHEN _filter IS NULL THEN _offsets ELSE '{}' END;
    ELSIF _filter IS NULL AND _labels.stubs = 0 THEN
        RETURN _offsets;
    ELSIF _labels.checksum IS DISTINCT FROM respool.checksum_of_labels(_labels.subjects, _labels.places) THEN
        PERFORM respool.fail_chunk((respool.stream_by_id(_stream_id)).name, _first_id, 1);
    END IF;
    FOREACH _subject IN ARRAY _labels.subjects LOOP
        _matches := array_append(_matches, respool.matches(_subject, _filter));
    END LOOP;
    IF NOT true = ANY (_matches) THEN
        RETURN '{}';
    ELSIF _labels.stubs = 0 AND true = ALL (_matches) THEN
        RETURN _offsets;
    END IF;
    RETURN ARRAY(SELECT step FROM (SELECT unnest(_offsets), unnest(_labels.places)) AS each (step, place) WHERE _matches[place]);
END
$$;
