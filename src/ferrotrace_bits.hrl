%% What our match specs tell the recorder about a call. native/recorder/src/triggers/bits.rs explains them.
%% Below them is one bit for each trigger.
-define(MAX_TRIGGERS, 24).
-define(RECORD, (1 bsl 24)).
-define(FRAME, (1 bsl 25)).
-define(RECORD_RETURN, (1 bsl 26)).
-define(WITHIN, (1 bsl 27)).
-define(RECORD_END, (1 bsl 28)).
-define(BEGINS_REQUEST, (1 bsl 29)).
-define(ENTRY, (1 bsl 30)).
-define(TELEMETRY, (1 bsl 31)).
