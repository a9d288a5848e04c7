-- When a schedule occurs. The library has read its cron expression, and left the seconds, minutes and hours
-- that match. `days` has a mask of the days that match for each kind of month: January to December and then
-- a leap February, each beginning on a Sunday to a Saturday.
--
-- When the clocks change, a schedule for every hour follows the clock: it runs in both of the hours that
-- have one name. Any other runs once a day at each of its times: the first time round in autumn, and in
-- spring as much later as the clocks have jumped.

CREATE OR REPLACE FUNCTION respool.is_day_of(_times respool.cron_times, _day date) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    _first date := _day - extract(day FROM _day)::integer + 1;
    _month integer := extract(month FROM _day);
BEGIN
    IF _month = 2 AND extract(month FROM _first + 28) = 2 THEN
        _month := 13;
    END IF;
    RETURN _times.days[(_month - 1) * 7 + extract(dow FROM _first)::integer + 1] & (1 << (_day - _first)) <> 0;
END
$$;

-- The instants at which its minutes of one local hour begin.
CREATE OR REPLACE FUNCTION respool.minutes_of_hour(_times respool.cron_times, _zone text, _hour timestamp)
RETURNS SETOF timestamptz LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
DECLARE
    -- The zone's offsets a day before and a day after, of which one holds.
    _before interval := ((_hour::timestamptz - interval '1 day') AT TIME ZONE _zone) - (_hour - interval '1 day');
    _after interval := ((_hour::timestamptz + interval '1 day') AT TIME ZONE _zone) - (_hour + interval '1 day');
    _is_hourly boolean := cardinality(_times.hours) = 24;
    _minute integer;
    _local timestamp;
    _is_before boolean;
    _is_after boolean;
BEGIN
    FOREACH _minute IN ARRAY _times.minutes LOOP
        _local := _hour + _minute * interval '1 minute';
        _is_before := (_local - _before)::timestamptz AT TIME ZONE _zone = _local;
        _is_after := _after <> _before AND (_local - _after)::timestamptz AT TIME ZONE _zone = _local;
        IF _is_before OR NOT (_is_after OR _is_hourly) THEN
            RETURN NEXT _local - _before;
        END IF;
        IF _is_after AND (_is_hourly OR NOT _is_before) THEN
            RETURN NEXT _local - _after;
        END IF;
    END LOOP;
END
$$;

-- The same for a local day, as far as they can lie from `_from` to `_to`.
CREATE OR REPLACE FUNCTION respool.minutes_of_day(_times respool.cron_times, _zone text, _day date, _from timestamptz, _to timestamptz)
RETURNS SETOF timestamptz LANGUAGE sql STABLE AS $$
    SELECT minute FROM (SELECT _day + hour * interval '1 hour' FROM unnest(_times.hours) hour) AS hours (local),
        respool.minutes_of_hour(_times, _zone, local) minute
    WHERE respool.is_day_of(_times, _day)
      AND local BETWEEN (_from AT TIME ZONE _zone) - interval '3 hours' AND (_to AT TIME ZONE _zone) + interval '3 hours'
$$;

-- Its minutes that can hold occurrences from `_from` to `_to`.
CREATE OR REPLACE FUNCTION respool.minutes_between(_schedule respool.schedule, _from timestamptz, _to timestamptz)
RETURNS SETOF timestamptz LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _first date := (_from AT TIME ZONE _schedule.zone)::date - 1;
BEGIN
    RETURN QUERY
    SELECT DISTINCT minute FROM generate_series(0, (_to AT TIME ZONE _schedule.zone)::date + 1 - _first) n,
        respool.minutes_of_day(_schedule.times, _schedule.zone, _first + n, _from, _to) minute
    WHERE minute > _from - interval '1 minute' AND minute <= _to ORDER BY minute;
END
$$;

-- Its first `_limit` occurrences from `_from` to `_to`.
CREATE OR REPLACE FUNCTION respool.occurrences(_schedule respool.schedule, _from timestamptz, _to timestamptz, _limit integer)
RETURNS timestamptz[] LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _span interval := '2 minutes';
    _until timestamptz;
    _found timestamptz[] := '{}';
BEGIN
    -- Ever longer spans, so that neither a frequent nor a rare schedule costs much.
    WHILE _from <= _to AND cardinality(_found) < _limit LOOP
        _until := least(_from + _span, _to);
        _found := _found || ARRAY(
            SELECT at FROM respool.minutes_between(_schedule, _from, _until) minute, unnest((_schedule.times).seconds) second,
                LATERAL (SELECT minute + second * interval '1 second') AS each (at)
            WHERE at BETWEEN _from AND _until ORDER BY at LIMIT _limit - cardinality(_found));
        _from := _until + interval '1 microsecond';
        _span := _span * 8;
    END LOOP;
    RETURN _found;
END
$$;

-- The rarest schedule, such as a leap day that is a Monday, occurs once in 40 years.
CREATE OR REPLACE FUNCTION respool.next_occurrence(_schedule respool.schedule, _after timestamptz)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT (respool.occurrences(_schedule, _after + interval '1 microsecond', _after + interval '41 years', 1))[1]
$$;

-- How many occurrences lie from `_from` up to `_to`, with the first and the last. None is listed for it.
CREATE OR REPLACE FUNCTION respool.span_of_occurrences(_schedule respool.schedule, _from timestamptz, _to timestamptz)
RETURNS respool.missed_span LANGUAGE sql STABLE SET jit = off AS $$
    SELECT min(minute + seconds[1] * interval '1 second'), max(minute + seconds[cardinality(seconds)] * interval '1 second'),
           coalesce(sum(cardinality(seconds)), 0)::bigint
    FROM respool.minutes_between(_schedule, _from, _to) minute, LATERAL (
        SELECT CASE WHEN minute >= _from AND minute + interval '1 minute' <= _to THEN (_schedule.times).seconds ELSE ARRAY(
            SELECT second FROM unnest((_schedule.times).seconds) second
            WHERE minute + second * interval '1 second' >= _from AND minute + second * interval '1 second' < _to) END
    ) AS within (seconds)
$$;
