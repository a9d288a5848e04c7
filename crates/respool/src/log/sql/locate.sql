-- Turning times and distances into ids. Time order is id order, so both are binary searches and
-- need no index of their own.

CREATE OR REPLACE FUNCTION respool.time_of(_stream respool.streams, _id bigint)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT (respool.stamp_of(_stream, _id))._time
$$;

-- The first retained message at or after `_time`, or the head.
CREATE OR REPLACE FUNCTION respool.id_at(_stream respool.streams, _time timestamptz)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _low bigint := _stream.floor;
    _high bigint := (respool.head_of(_stream.id)).next_id;
    _middle bigint;
    _middle_time timestamptz;
BEGIN
    IF respool.time_of(_stream, _low) >= _time THEN
        RETURN _low;
    END IF;
    WHILE _low < _high LOOP
        _middle := (_low + _high) / 2;
        _middle_time := respool.time_of(_stream, _middle);
        IF _middle_time IS NULL THEN
            -- Taking it for an early one would pass over everything before it.
            PERFORM respool.fail_damaged(_stream, _middle);
        ELSIF _middle_time >= _time THEN
            _high := _middle;
        ELSE
            _low := _middle + 1;
        END IF;
    END LOOP;
    RETURN _low;
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_expired(_stream respool.streams)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('target_expired',
        format('that position has expired: %s', coalesce(
            format('the oldest retained message of "%s" is id %s, of ', _stream.name, _stream.floor)
                || to_char(respool.time_of(_stream, _stream.floor) AT TIME ZONE 'UTC',
                           'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
            format('"%s" retains nothing, and its next id is %s', _stream.name, _stream.floor))),
        'Choose `earliest` or a later position.')
$$;

-- The id of a retained message, checked; or of the first at or after `_time`.
CREATE OR REPLACE FUNCTION respool.locate(
    _stream text, _id bigint DEFAULT NULL, _time timestamptz DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found respool.streams := respool.find_stream(_stream);
    _head bigint := (respool.head_of(_found.id)).next_id;
BEGIN
    IF _id < 1 OR _id > _head THEN
        PERFORM respool.fail('invalid_position',
            format('stream "%s" has no id %s: its next id is %s', _stream, _id, _head),
            'Choose an id that the stream has reached, or `head`.');
    END IF;
    IF _id < _found.floor OR _time <= _found.expired_time THEN
        PERFORM respool.fail_expired(_found);
    END IF;
    RETURN coalesce(_id, respool.id_at(_found, _time));
END
$$;
CALL respool.allow('locate', '{consumer}');

-- The id that lies `_distance` messages after (or, if negative, before) the given positions,
-- counting only the shares whose position is not null, and only what matches `_subjects`.
CREATE OR REPLACE FUNCTION respool.locate_by_distance(
    _stream text, _positions jsonb, _distance bigint, _subjects jsonb)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found respool.streams := respool.find_stream(_stream);
    _low bigint := _found.floor;
    _high bigint := (respool.head_of(_found.id)).next_id;
    _middle bigint := _low;
    _passed bigint;
    _filter text := respool.filter_of(respool.texts(_subjects));
BEGIN
    -- Seeks the lowest id at which `_passed`, which only rises with the id, reaches the distance.
    LOOP
        SELECT sum(CASE WHEN _distance < 0
                        THEN -respool.count_messages(_found.id, n::integer - 1, respool.span(_middle, stands), _filter)
                        ELSE respool.count_messages(_found.id, n::integer - 1, respool.span(stands, _middle), _filter) END)
        INTO _passed
        FROM unnest(respool.bigints(_positions)) WITH ORDINALITY AS given (stands, n)
        WHERE stands IS NOT NULL;
        IF _middle = _found.floor AND _found.floor > 1 AND _passed > _distance THEN
            PERFORM respool.fail_expired(_found);
        END IF;
        IF _passed >= _distance THEN
            _high := _middle;
        ELSE
            _low := _middle + 1;
        END IF;
        EXIT WHEN _low >= _high;
        _middle := (_low + _high) / 2;
    END LOOP;
    RETURN _high;
END
$$;

CREATE OR REPLACE FUNCTION respool.refuse_expired(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail_expired(respool.find_stream(_stream))
$$;
CALL respool.allow('refuse_expired', '{consumer}');

CREATE OR REPLACE FUNCTION respool.id_by_time(_stream text, _time timestamptz)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT respool.id_at(respool.find_stream(_stream), _time)
$$;

CREATE OR REPLACE FUNCTION respool.time_by_id(_stream text, _id bigint)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT respool.time_of(respool.find_stream(_stream), _id)
$$;
