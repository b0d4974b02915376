//! Every atom that the library names. The first use makes them all, and that use is at load.

rustler::atoms! {
    cpu_timestamp,
    discard,
    extra,
    match_spec_result,
    monotonic,
    ok,
    remove,
    scheduler_id,
    seq_trace,
    strict_monotonic,
    timestamp,
    trace,
    trace_status,
    trace_ts,
}
