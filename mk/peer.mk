# Real PyTorch with no GPU (tests/peer): its other versions, and its allocator as a peer.

TORCH_VENVS = $(patsubst tests/peer/%.txt,%-venv,$(wildcard tests/peer/torch-*.txt))

.PHONY: peer pytorch $(TORCH_VENVS)
$(TORCH_VENVS): %-venv: reference-venv
	@sh mk/overlay.sh '$(CACHE)/$*' tests/peer/$*.txt '$(CACHE)/reference'

# For recipes: the folders exist only once the environments do.
packages_of = $$('$(CACHE)/$(1)/bin/python' -c 'import site; print(site.getsitepackages()[0])')
peer_packages = $(call packages_of,reference)
# NVIDIA's runtime wheels lack crt/, which Triton's has.
peer_crt = -isystem "$(peer_packages)/triton/backends/nvidia/include"
peer_includes_12 = -isystem "$(peer_packages)/nvidia/cuda_runtime/include" $(peer_crt)

# ---- A trace through PyTorch's allocator ----

$(PEER)/torch_allocator.o: tests/peer/torch_allocator.cpp tests/peer/torch_allocator.h \
    tests/reference/requirements.txt | reference-venv
	$(call say,c++   $<)
	@mkdir -p $(@D)
	$(Q)$(CXX) -std=c++17 -O2 -Wall -Wextra -Werror -I. $(peer_includes_12) \
	    -isystem "$(peer_packages)/torch/include" -c -o $@ $<

$(PEER)/replay: $(BUILD)/obj/tests/peer/replay.o $(PEER)/torch_allocator.o $(ARCHIVES) \
    $(PEER)/cuda12/libnvidia-ml.so.1
	$(call say,link  $@)
	$(Q)$(LINK) -o $@ -Wl,-rpath,'$$ORIGIN/cuda12' -Wl,--no-as-needed $(PEER)/cuda12/libcuda.so.1 $^ \
	    -L"$(peer_packages)/torch/lib" -Wl,-rpath,"$(peer_packages)/torch/lib" \
	    -Wl,--allow-shlib-undefined -lc10_cuda -lc10 -lstdc++ $(ALL_LIBS)

peer: $(PEER)/replay

.PHONY: pytorch-2.6 pytorch-2.7 pytorch-2.8 pytorch-2.10 pytorch-2.11 pytorch-2.16
pytorch: pytorch-2.8 pytorch-2.10 pytorch-2.16
pytorch-2.6 pytorch-2.7 pytorch-2.8: pytorch-%: torch-%-venv $(PEER)/cuda12/libnvidia-ml.so.1
pytorch-2.10: reference-venv $(PEER)/cuda12/libnvidia-ml.so.1
pytorch-2.11 pytorch-2.16: pytorch-%: torch-%-venv $(PEER)/cuda13/libnvidia-ml.so.1

REFERENCE_NEEDS += peer pytorch-2.10 $(if $(ALL),pytorch) $(TORCH:%=pytorch-%)
