-- Groups whose positions the application keeps in a table of its own. These functions run with
-- the caller's rights, and quote every name.

-- The table, and the condition that picks one share's row, for a dynamic statement.
CREATE OR REPLACE FUNCTION respool.external_row(
    _external jsonb, _share integer, OUT _table text, OUT _condition text)
LANGUAGE sql STABLE AS $$
    SELECT (SELECT string_agg(quote_ident(part), '.')
            FROM unnest(parse_ident(_external ->> 'table')) part),
           concat_ws(' AND ', 'true',
               quote_ident(_external ->> 'share_column') || ' = ' || _share::text,
               quote_ident(_external ->> 'name_column') || '::text = '
                   || quote_literal(_external ->> 'name_value'))
$$;

-- Each share's next id as the table has it; with `_lock`, the rows stay locked.
CREATE OR REPLACE FUNCTION respool.read_external(
    _stream respool.streams, _group respool.groups, _lock boolean DEFAULT false)
RETURNS bigint[] LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _row record;
    _values bigint[];
    _next bigint;
    _positions bigint[];
BEGIN
    FOR _share IN 0.._stream.shares - 1 LOOP
        _row := respool.external_row(_group.external, _share);
        EXECUTE format('SELECT array_agg(v) FROM (SELECT %I::bigint AS v FROM %s WHERE %s LIMIT 2 %s) r',
            _group.external ->> 'position_column', _row._table, _row._condition,
            CASE WHEN _lock THEN 'FOR UPDATE' END)
        INTO _values;
        _next := greatest(_values[1] + (_group.external ->> 'holds_last_handled')::boolean::integer, 1);
        IF cardinality(_values) IS DISTINCT FROM 1 OR _values[1] IS NULL
            OR _next > (respool.head_of(_stream.id)).next_id
        THEN
            PERFORM respool.fail('external_unreadable',
                format('table %s does not hold one position within the stream for share %s of group "%s"',
                    _row._table, _share, _group.name),
                'It needs exactly one row for the group, or one for each share, with an id in it.');
        END IF;
        _positions[_share + 1] :=
            CASE WHEN _next <= _stream.expired_ids[_share + 1] THEN _stream.floor ELSE _next END;
    END LOOP;
    RETURN _positions;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name
    OR feature_not_supported
THEN
    PERFORM respool.fail('external_unreadable',
        format('the positions of group "%s" cannot be read: %s', _group.name, SQLERRM),
        'Check the names of the table and its columns, and this role''s grants on it.');
END
$$;

-- Copies the table's positions into the group's history, taking what lies between two samples as
-- handled. Needs the group's lock.
--
-- A reader that missed a rewind writes its old position, or a later one. So if the first sample
-- after a rewind is already there, nothing shows that the replay ran, and it is not counted.
CREATE OR REPLACE FUNCTION respool.sample_external(
    _group respool.groups, _lock boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.progress (group_id, share, epoch, seq, latest_move, position, handled, lowest, count, repeats)
    SELECT _group.id, l.share, l.epoch, latest.seq + 1, _group.latest_move, sampled.stands, gone_by.ids,
           (respool.measure_for(_group, l.share, respool.span(latest.position, sampled.stands))).first_id,
           respool.count_for(_group, l.share, gone_by.ids),
           respool.count_for(_group, l.share, gone_by.ids * (respool.place_of(l)).handled)
    FROM respool.streams s,
         unnest(respool.read_external(s, _group, _lock)) WITH ORDINALITY AS sampled (stands, n)
         JOIN respool.leases l ON l.group_id = _group.id AND l.share = n - 1,
         LATERAL (SELECT seq, position FROM respool.progress p
                  WHERE p.group_id = l.group_id AND p.share = l.share
                  ORDER BY epoch DESC, seq DESC LIMIT 1) latest,
         respool.span(greatest(latest.position, (
             SELECT old FROM respool.moves m,
                  CAST(m.impact -> 'shares' -> l.share ->> 'from' AS bigint) AS old
             WHERE m.group_id = _group.id AND m.id = _group.latest_move AND latest.seq = 0 AND old <= sampled.stands)),
             sampled.stands) AS gone_by (ids)
    WHERE s.id = _group.stream_id AND sampled.stands <> latest.position
      AND (sampled.stands < latest.position OR latest.position > s.expired_ids[l.share + 1])
$$;

CREATE OR REPLACE FUNCTION respool.write_external(_group respool.groups, _share integer, _to bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _row record := respool.external_row(_group.external, _share);
BEGIN
    EXECUTE format('UPDATE %1$s SET %2$I = $1 WHERE %3$s AND %2$I::bigint <> $1',
        _row._table, _group.external ->> 'position_column', _row._condition)
    USING _to - (_group.external ->> 'holds_last_handled')::boolean::integer;
END
$$;
