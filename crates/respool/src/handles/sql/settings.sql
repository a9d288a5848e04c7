-- Settings as the command line writes them. These two lists have every default and limit of SQL, Python and
-- TypeScript, and a test holds those of Rust against them.

CREATE OR REPLACE FUNCTION respool.stream_rules() RETURNS respool.setting[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT rule::respool.setting FROM (VALUES
        ('shares', 'shares', 'number', '8', '1', '256', NULL::text[]),
        ('queue', 'is_queue', 'boolean', 'false', NULL, NULL, NULL),
        ('retention', 'retention_ms', 'duration', 'forever', '1ms', '36500d', NULL),
        ('retention_size', 'retention_bytes', 'size', 'none', '1', '1048576TiB', NULL),
        ('allow_drop_past_committed', 'allow_drop_past_committed', 'boolean', 'false', NULL, NULL, NULL),
        ('compact', 'compact', 'boolean', 'false', NULL, NULL, NULL),
        ('idempotency_window', 'idempotency_window_ms', 'duration', '24h', '1ms', '36500d', NULL),
        ('undo_window', 'undo_window_ms', 'duration', '24h', '0', '36500d', NULL),
        ('max_message_size', 'max_message_bytes', 'size', '8MiB', '1', '64MiB', NULL)) rule)
$$;

CREATE OR REPLACE FUNCTION respool.group_rules() RETURNS respool.setting[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT rule::respool.setting FROM (VALUES
        ('subject', 'subjects', 'patterns', NULL, NULL, NULL, NULL::text[]),
        ('effects', 'effects', 'choice', 'repeatable', NULL, NULL, '{repeatable, one-way}'),
        ('provider_window', 'provider_window_ms', 'duration', 'none', '0', '36500d', NULL),
        ('ordering', 'ordering', 'choice', 'key', NULL, NULL, '{key, none, strict}'),
        ('max_attempts', 'max_attempts', 'number', '10', '1', '1000000', NULL),
        ('backoff', 'backoff_ms', 'duration', '1s', '1ms', '36500d', NULL),
        ('max_backoff', 'max_backoff_ms', 'duration', '10m', '1ms', '36500d', NULL),
        ('outage_after', 'outage_after', 'number', '50', '0', '4294967295', NULL),
        ('rate_limit', 'rate_limit', 'rate', 'none', '1', '4294967295', NULL),
        ('lease', 'lease_ms', 'duration', '10s', '300ms', '36500d', NULL)) rule)
$$;

-- An amount in milliseconds, bytes or pieces; NULL if the text is none of that `_form`.
CREATE OR REPLACE FUNCTION respool.parse_amount(_form text, _text text) RETURNS numeric LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    _part constant text := '([0-9]{1,19}(?:[.][0-9]{1,9})?) ?([a-z]+)';
    _size text[] := regexp_match(lower(_text), '^([0-9]{1,20}) *(?:([kmgt])(i?)b|b)?$');
BEGIN
    CASE _form
        WHEN 'number' THEN RETURN substring(_text FROM '^[0-9]{1,20}$');
        WHEN 'rate' THEN RETURN substring(_text FROM '^([0-9]{1,20})(?:/s)?$');
        WHEN 'size' THEN
            RETURN round(_size[1]::numeric * CASE _size[3] WHEN 'i' THEN 1024.0 ELSE 1000.0 END ^ coalesce(strpos('kmgt', _size[2]), 0));
        WHEN 'duration' THEN
            -- Months and years have no fixed length.
            RETURN CASE WHEN _text = '0' THEN 0 WHEN _text ~ format('^%1$s(?:,? ?%1$s){0,5}$', _part) THEN (
                SELECT floor(sum(part[1]::numeric * ms)) FROM regexp_matches(_text, _part, 'g') part LEFT JOIN (VALUES
                    ('ms|msecs?|millis|milliseconds?', 1), ('s|secs?|seconds?', 1000), ('m|mins?|minutes?', 60000),
                    ('h|hrs?|hours?', 3600000), ('d|days?', 86400000), ('w|wks?|weeks?', 604800000)) AS units (names, ms)
                    ON part[2] ~ format('^(%s)$', names)
                HAVING count(ms) = count(*)) END;
    END CASE;
END
$$;

-- The stored value of one setting, or an error that names it.
CREATE OR REPLACE FUNCTION respool.read_setting(_rule respool.setting, _value jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _text text := CASE WHEN jsonb_typeof(_value) NOT IN ('object', 'array') THEN left(_value #>> '{}', 200) END;
    _can_be_lifted boolean := _rule.default IN ('none', 'forever');
    _amount numeric;
    _advice text;
BEGIN
    CASE _rule.form
        WHEN 'boolean' THEN
            IF _text IN ('true', 'false') THEN
                RETURN _text;
            END IF;
            _advice := 'Write true or false.';
        WHEN 'choice' THEN
            IF _text = ANY (_rule.choices) THEN
                RETURN to_jsonb(_text);
            END IF;
            _advice := format('Write one of: %s.', array_to_string(_rule.choices, ', '));
        WHEN 'patterns' THEN
            _value := CASE jsonb_typeof(_value) WHEN 'string' THEN jsonb_build_array(_value) ELSE coalesce(nullif(_value, 'null'), '[]') END;
            IF jsonb_typeof(_value) = 'array' AND NOT _value @? 'strict $[*] ? (@.type() != "string")' THEN
                PERFORM respool.filter_of(respool.texts(_value));
                RETURN _value;
            END IF;
            _advice := 'Write a pattern such as "order.>", or a list of them.';
        ELSE
            _amount := respool.parse_amount(_rule.form, _text);
            IF _can_be_lifted AND (_value = 'null' OR _text IN ('none', 'forever')) THEN
                RETURN 'null';
            ELSIF _amount BETWEEN respool.parse_amount(_rule.form, _rule.lowest) AND respool.parse_amount(_rule.form, _rule.highest) THEN
                RETURN to_jsonb(_amount::bigint);
            END IF;
            _advice := format('Write %s, from %s to %s%s.',
                CASE _rule.form WHEN 'duration' THEN 'a length of time with its unit, as in "30s" or "7d"'
                                WHEN 'size' THEN 'a number of bytes, as in 4096 or "8MiB"' ELSE 'a whole number' END,
                _rule.lowest, _rule.highest, CASE WHEN _can_be_lifted THEN format(', or "%s"', _rule.default) END);
    END CASE;
    PERFORM respool.fail('invalid_setting', format('%s cannot be %s', _rule.name, left(_value::text, 80)), _advice);
END
$$;

-- The settings that are `_given`, under their stored names. The caller deals with those that are `_also_known`.
CREATE OR REPLACE FUNCTION respool.read_settings(_rules respool.setting[], _given jsonb, _also_known text[] DEFAULT '{}')
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM respool.refuse_other_fields(_given, 'the settings', _also_known || ARRAY(SELECT name FROM unnest(_rules)));
    RETURN (SELECT coalesce(jsonb_object_agg(stored_as, respool.read_setting(rule, _given -> name)), '{}')
            FROM unnest(_rules) rule WHERE _given ? name);
END
$$;

CREATE OR REPLACE FUNCTION respool.default_settings(_rules respool.setting[]) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_object_agg(stored_as, respool.read_setting(rule, to_jsonb(rule.default))) FROM unnest(_rules) rule
$$;

-- What is stored wins, so that an operator's change never stops a service from starting.
CREATE OR REPLACE FUNCTION respool.warn_of_differences(_rules respool.setting[], _stored jsonb, _given jsonb, _owner text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _names text := (SELECT string_agg(name, ', ') FROM unnest(_rules) WHERE _given -> stored_as <> _stored -> stored_as);
BEGIN
    IF _names IS NOT NULL THEN
        RAISE WARNING 'respool: % exists, and keeps its own %', _owner, _names;
    END IF;
END
$$;
