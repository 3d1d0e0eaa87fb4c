# make bench runs every benchmark, and make bench-NAME one (docs/reference/benchmarks.md).

# Side by side they would disturb each other.
ifneq ($(filter bench,$(MAKECMDGOALS))$(word 2,$(filter bench-%,$(MAKECMDGOALS))),)
.NOTPARALLEL:
endif

BENCHMARKS = $(addprefix bench-,allocator import plan pytorch record report step timeline \
    tokenizer training)
.PHONY: bench $(BENCHMARKS)
bench: $(BENCHMARKS)

# TRACES="a.csv b.csv.gz" takes the place of the usual ones.
bench-allocator: $(BUILD)/unfrag peer
	$(Q)BUILD='$(BUILD)' PYTHONPATH=tests/support $(PYTHON) tests/bench/allocator.py $< $(TRACES)

bench-import: $(BUILD)/unfrag
	$(Q)$(PYTHON) tests/bench/import_snapshot.py $<
	$(Q)PYTHONPATH=tests/support $(PYTHON) tests/bench/import_profile.py $<

bench-plan: all pytorch-2.11
	$(Q)BUILD='$(BUILD)' PYTHONPATH=tests/support $(PYTHON) tests/bench/plan.py $(BUILD)/unfrag $(ONLY)

# TORCH=2.16 takes another of the tested PyTorch versions.
bench-pytorch: $(BUILD)/unfrag python-package pytorch-$(or $(TORCH),2.10)
	$(Q)BUILD='$(BUILD)' PYTHONPATH=tests/support $(PYTHON) tests/bench/pytorch_adapter.py $(TORCH)

bench-step: $(BUILD)/unfrag python-package pytorch-2.10
	$(Q)BUILD='$(BUILD)' PYTHONPATH=tests/support $(PYTHON) tests/bench/pytorch_step.py

$(BUILD)/bench/record_bench: $(BUILD)/obj/tests/bench/record_bench.o $(BUILD)/internal.a
	$(call link,$(ALLOC_LIBS))

bench-record: $(BUILD)/bench/record_bench
	$(Q)$< $(BUILD)/bench

bench-report: $(BUILD)/unfrag $(BUILD)/libunfrag.so
	$(Q)$(PYTHON) tests/bench/report.py $^

bench-timeline: $(BUILD)/unfrag reference-venv
	$(Q)'$(REFERENCE_PYTHON)' tests/bench/timeline.py $<

bench-tokenizer: $(BUILD)/tests/data_probe reference-venv
	$(Q)'$(REFERENCE_PYTHON)' tests/bench/tokenizer.py $<

bench-training: $(BUILD)/unfrag reference-venv
	$(Q)'$(REFERENCE_PYTHON)' tests/bench/training.py $<
