# The checks of the Metal back end that need no Mac: see docs/metal.md.
ACTIONLINT_HOME := $(abspath build/actionlint)
KERNEL_LOG := $(abspath build/metal/kernels-run.txt)
# The tests that run under AddressSanitizer. Those left out vary the values, not the addresses,
# start a process that imports the ordinary extension, or weigh memory that the sanitizer holds back.
SANITIZED_TESTS ?= -m "not toolchain and not large" -k "not accuracy and not instruction_sets and not test_train \
  and not test_runtime and not test_check and not test_reliability and not torch \
  and not test_lora_command and not test_lora_data and not test_lora_objective and not test_lora_saves \
  and not test_the_example and not is_given_back $(ALSO_LEFT_OUT)"
# `make sanitize` runs these too. They reach the same loops by other graphs.
ALSO_LEFT_OUT ?= and not test_calculus and not test_transforms and not test_same_bits and not test_docs \
  and not test_fuzz and not test_convergence and not test_model_files and not for_100_steps \
  and not the_bits_of_ours and not test_each_head and not learns_to_recall and not test_lora_dpo \
  and not test_lora_memory and not test_compare and not a_run_on_ragged_rows and not dropout_does_not_depend \
  and not a_key_repeated

.PHONY: metal-check metal-requirements metal-toolchain metal-suite metal-sanitize

metal-check: metal-toolchain metal-suite metal-sanitize

metal-requirements:
	@tools/metal/requirements.sh $(ACTIONLINT_HOME)

metal-toolchain: metal-requirements install
	PATH="$$PATH:$(ACTIONLINT_HOME)/bin" actionlint .github/workflows/*.yml
	$(BIN)/pytest -q -n auto --dist loadgroup -m toolchain tests/metal tests/lm

metal-suite: metal-requirements install
	rm -f $(KERNEL_LOG)
	AXPBY_EMULATOR_LOG=$(KERNEL_LOG) $(BIN)/pytest -q -n auto --dist worksteal --backend emulator
	$(BIN)/python -m tools.metal.names $(KERNEL_LOG)

metal-sanitize: metal-requirements install
	$(BIN)/python -m tools.sanitize $(BUILD) $(SANITIZERS) -q -n auto --dist worksteal --backend cpu --backend emulator $(SANITIZED_TESTS)
