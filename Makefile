# Every target uses the Erlang and Elixir on PATH, and installs them where there are none.
# OTP=27 (26 to 29) picks another release; see scripts/with-beam.
BEAM := scripts/with-beam
export CARGO_TARGET_DIR ?= $(CURDIR)/target

.PHONY: demo test test-rust test-beam test-install test-exports test-page test-real test-aarch64 lint bench bench-rust
.PHONY: docs incidents fuzz-reader fuzz-secrets fuzz-outside fuzz-specs soak soak-outside valgrind dist clean

demo:
	@$(BEAM) mix run examples/demo.exs

test: test-rust test-beam

test-rust:
	cargo test --locked --workspace

test-beam:
	$(BEAM) mix test --warnings-as-errors
	$(BEAM) scripts/common-test

test-install:
	$(BEAM) scripts/test-install

test-exports:
	$(BEAM) scripts/test-exports

test-page:
	$(BEAM) scripts/test-page

test-real:
	scripts/test-real

# SUITES="heap_SUITE" picks others.
SUITES ?= cpu_SUITE outside_SUITE forward_SUITE heap_SUITE record_SUITE secrets_SUITE stats_SUITE
test-aarch64:
	OTP=25 $(BEAM) scripts/test-aarch64 $(SUITES)

# ONLY="deadlock" runs some cases.
incidents:
	@$(BEAM) scripts/incidents $(ONLY)

docs:
	$(BEAM) scripts/build-native cli _build/bin target
	scripts/cli-reference _build/bin/ferrotrace >docs/cli.md

lint:
	$(BEAM) scripts/lint

# ONLY="forward" runs some sections.
bench:
	@$(BEAM) scripts/bench $(ONLY)

bench-rust:
	cargo bench --locked --package ferrotrace-format --package ferrotrace-recorder --bench '*'

# These take SECONDS, and fuzz-specs and soak a SEED.
fuzz-reader:
	scripts/fuzz-reader $(or $(SECONDS),600)

fuzz-secrets:
	scripts/fuzz-secrets $(or $(SECONDS),600)

fuzz-outside:
	$(BEAM) scripts/fuzz-outside $(or $(SECONDS),600)

fuzz-specs:
	$(BEAM) scripts/torture ft_fuzz $(or $(SECONDS),600) $(SEED)

soak:
	$(BEAM) scripts/torture ft_soak $(or $(SECONDS),1200) $(SEED)

soak-outside:
	$(BEAM) scripts/torture ft_outside_soak $(or $(SECONDS),600)

valgrind:
	cargo test --locked --package ferrotrace-recorder --test recording --config \
		'target."cfg(all())".runner = "valgrind --quiet --error-exitcode=1 --fair-sched=yes --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite"'

dist:
	@scripts/dist dist

clean:
	rm -rf _build dist priv target
