-- Moves the segments that the caller has not moved already.
DO $$
BEGIN
    WHILE respool.move_segment() LOOP
    END LOOP;
END
$$;
