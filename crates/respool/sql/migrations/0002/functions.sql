-- What the functions need besides tables, and the end of those that format 1 had in another form.

-- Who may call which function: see `respool.allow`. Only installing writes it.
CREATE TABLE respool.function_grants (name text PRIMARY KEY, grants text[] NOT NULL);

-- Names that had another meaning too, or none that a reader could guess.
ALTER TABLE respool.groups RENAME era TO latest_move;
ALTER TABLE respool.progress RENAME era TO latest_move;
ALTER TABLE respool.progress RENAME muted TO without_effects;
ALTER TABLE respool.progress RENAME settled TO succeeded_rows;
ALTER TYPE respool.placed RENAME TO message;
-- The new generation has made them void.
UPDATE respool.members SET claim = '{"generation": 0}' WHERE claim IS NOT NULL;

DROP TRIGGER IF EXISTS settle ON respool.verdicts;
DROP ROUTINE IF EXISTS
    respool.admit, respool.aftermath, respool.append_rows_of_pair, respool.appends_before, respool.apply_move,
    respool.awaits_recovery, respool.batch_messages, respool.begin_at, respool.begin_term, respool.check_counts,
    respool.checked_offsets, respool.choose, respool.claim, respool.coming_fork, respool.commit_progress,
    respool.copies, respool.count_between, respool.counted_from, respool.cut_back, respool.definers,
    respool.delete_group, respool.delete_stream, respool.dismiss, respool.drop_segments, respool.enter_inbox,
    respool.evict, respool.export_chunks, respool.export_deliveries, respool.export_history, respool.export_window,
    respool.fail_lost, respool.fail_unbrought, respool.fail_uncounted, respool.failover_facts, respool.fates,
    respool.fence_progress, respool.fetch, respool.forget_verdicts,
    respool.grants_for, respool.handled_of, respool.has_begun_to_expire,
    respool.has_forked, respool.has_landed, respool.has_undrained, respool.hold_stop, respool.hunt,
    respool.import_chunks, respool.import_place, respool.import_window, respool.insert_chunks, respool.insert_progress,
    respool.is_behind_door, respool.is_open, respool.is_uncommitted, respool.keep_claim, respool.locate_by_margin,
    respool.lock_grants, respool.lock_standby, respool.make_segment, respool.mirror_ends, respool.next_batch,
    respool.note_fork, respool.open_rows, respool.open_segment, respool.pick, respool.place_share,
    respool.policies, respool.positions_at,
    respool.promote, respool.pulse, respool.reap, respool.recover_effects, respool.recover_stranded,
    respool.register_group, respool.replica_fork, respool.require_primary, respool.retention_target,
    respool.retire_segments, respool.save_progress, respool.segment_holding, respool.segment_table, respool.segments_of,
    respool.select_dead, respool.set_aside, respool.settle_append, respool.settle_batch, respool.settle_commit,
    respool.settle_homes, respool.standby_gaps, respool.step, respool.step_aside, respool.stranded_chunks,
    respool.timeline, respool.transfer_group, respool.undrained, respool.unpack_chunk, respool.upkeep_agenda,
    respool.upkeep_pass, respool.vitals, respool.write_chunks;
-- These have gained a parameter or a column.
DROP ROUTINE IF EXISTS
    respool.commit_batch, respool.fail_message, respool.group_status, respool.open_batch,
    respool.append, respool.append_step, respool.count_messages, respool.drain_step, respool.enqueue,
    respool.find_conversion, respool.id_after, respool.lease_batch, respool.locate_by_distance, respool.measure,
    respool.measure_spans, respool.note_copied, respool.open_window, respool.pack, respool.produce, respool.produce_bytes, respool.read,
    respool.resolve_dead, respool.retention_holds, respool.standings, respool.unpack, respool.upcoming, respool.upkeep_steps;
