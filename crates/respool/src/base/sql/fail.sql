-- Raises one of respool's own errors: SQLSTATE RS000, with the stable code as its detail.
CREATE OR REPLACE FUNCTION respool.fail(_code text, _cause text, _next_step text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'RS000', DETAIL = _code, MESSAGE = _cause, HINT = _next_step;
END
$$;

-- Fails unless `_object` is one, and has only fields that are `_known`. A slip would otherwise be taken for a default.
CREATE OR REPLACE FUNCTION respool.refuse_other_fields(_object jsonb, _what text, _known text[])
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF jsonb_typeof(_object) IS DISTINCT FROM 'object' THEN
        PERFORM respool.fail('invalid_setting', format('%s must be a JSON object', _what),
            format('It can have: %s.', array_to_string(_known, ', ')));
    ELSIF _object - _known <> '{}' THEN
        PERFORM respool.fail('invalid_setting', format('%s cannot have "%s"', _what, left(name, 80)),
            format('It can have: %s.', array_to_string(_known, ', ')))
        FROM jsonb_object_keys(_object - _known) name;
    END IF;
END
$$;
