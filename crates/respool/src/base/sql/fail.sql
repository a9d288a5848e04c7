-- Raises one of respool's own errors: SQLSTATE RS000, with the stable code as its detail.
CREATE OR REPLACE FUNCTION respool.fail(_code text, _cause text, _next_step text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'RS000', DETAIL = _code, MESSAGE = _cause, HINT = _next_step;
END
$$;
