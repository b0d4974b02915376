%% What the census knows of one process. Looks are numbered from one.
-record(process, {
    pid :: pid(),
    %% How many of the node's processes it stands for. One that is only watched stands for none.
    weight :: non_neg_integer(),
    first_look :: pos_integer(),
    %% Whether it was born during the trace.
    is_young :: boolean(),
    reductions = 0 :: non_neg_integer(),
    mailbox = 0 :: non_neg_integer(),
    status = waiting :: atom(),
    stack_size = 0 :: non_neg_integer(),
    %% These two are since the look before, in reductions a second and in bytes. They are zero where not known.
    reduction_rate = 0 :: non_neg_integer(),
    growth = 0 :: integer(),
    %% The last look that found it to have done some work, or else its first, and that look's monotonic millisecond.
    worked_in :: pos_integer(),
    worked_at :: integer(),
    %% The rest is from this look. Zero says that it is out of date, or not known yet.
    detailed_in = 0 :: non_neg_integer(),
    %% Whether its kind and place are taken from a process that is like it.
    is_inferred = false :: boolean(),
    detailed_mailbox = 0 :: non_neg_integer(),
    memory = 0 :: non_neg_integer(),
    is_estimated = false :: boolean(),
    contents = {0, 0, 0, 0} :: ferrotrace_size:contents(),
    kind :: ferrotrace_kind:t() | undefined,
    parent :: pid() | undefined,
    place = none :: ferrotrace_stack:place()
}).

%% The processes of one kind that are at one place. Each figure counts them by their weights.
-record(group, {
    kind :: ferrotrace_kind:t() | undefined,
    place :: ferrotrace_stack:place(),
    status :: waiting | suspended | running,
    members = [] :: [#process{}],
    count = 0 :: non_neg_integer(),
    %% Those that were born since the look before, and the others that have worked since.
    born = 0 :: non_neg_integer(),
    worked = 0 :: non_neg_integer(),
    young = 0 :: non_neg_integer(),
    memory = 0 :: non_neg_integer(),
    binaries = 0 :: non_neg_integer(),
    %% The last time at which any of them was found to have worked.
    worked_at :: integer()
}).
