#include "alloc/report/memory/frame_traits.h"

#include "alloc/base/array.h"

#include <string.h>

/* A pattern matches anywhere, unless it begins with '^' or ends with '$'. */
typedef struct {
    const char *pattern;
    unsigned traits;
} rule;

enum { IN_PYTORCH = UF_FRAME_LIBRARY | UF_FRAME_PYTORCH };

static const rule file_rules[] = {
    {".py$", UF_FRAME_PYTHON},
    {".ipynb", UF_FRAME_PYTHON},
    {"^<", UF_FRAME_PYTHON}, /* <stdin>, <string>, <ipython-input-3> */
    {"^<frozen ", IN_PYTORCH},
    {"^<eval_with_key>", IN_PYTORCH},
    {"^<autograd>$", IN_PYTORCH | UF_FRAME_BACKWARD | UF_FRAME_GRADIENT_NODE},
    {"/torchinductor_", IN_PYTORCH},
    {"/unfrag/_plan/", IN_PYTORCH},
    {"-packages/", UF_FRAME_LIBRARY},
    {"/lib/python3", UF_FRAME_LIBRARY},
    {"/runpy.py$", IN_PYTORCH},
    {"/threading.py$", IN_PYTORCH},
    {"/src/transformers/", UF_FRAME_LIBRARY},
    {"-packages/torch/", IN_PYTORCH},
    {"/torch/nn/", IN_PYTORCH},
    {"/torch/autograd/", IN_PYTORCH},
    {"/torch/optim/", IN_PYTORCH | UF_FRAME_OPTIMIZER},
    {"/torch/utils/", IN_PYTORCH},
    {"/torch/functional.py$", IN_PYTORCH},
    {"/torch/_", IN_PYTORCH},
    {"/torch/csrc/", IN_PYTORCH},
    {"/aten/src/", IN_PYTORCH},
    {"/c10/", IN_PYTORCH},
    {"^/usr/include/", UF_FRAME_LIBRARY},
    {"/include/c++/", UF_FRAME_LIBRARY},
    {"/torch/utils/checkpoint.py$", UF_FRAME_RECOMPUTE},
    {"/optim/adam", UF_FRAME_ADAM},
    {"/bitsandbytes/optim/", UF_FRAME_OPTIMIZER},
    {"/apex/optimizers/", UF_FRAME_OPTIMIZER},
    {"/deepspeed/ops/adam/", UF_FRAME_OPTIMIZER},
    {"/core/optimizer/", UF_FRAME_OPTIMIZER},
    {"/torch/serialization.py$", UF_FRAME_LOADING | UF_FRAME_UNPICKLING},
    {"/safetensors/", UF_FRAME_LOADING | UF_FRAME_SAFETENSORS},
    {"/transformers/cache_utils.py$", UF_FRAME_KV_CACHE},
    {"/kv_cache.py$", UF_FRAME_KV_CACHE},
    {"/train", UF_FRAME_TRAINING},
    {"^train", UF_FRAME_TRAINING},
    {"finetun", UF_FRAME_TRAINING},
    {"/pin_memory.py$", UF_FRAME_PINNING},
    {"/peft/", UF_FRAME_ADAPTER},
};

static const rule function_rules[] = {
    {"^forward$", UF_FRAME_FORWARD},
    {"^_call_impl$", UF_FRAME_FORWARD | UF_FRAME_MODULE_CALL},
    {"^generate$", UF_FRAME_FORWARD | UF_FRAME_GENERATION},
    {"^compute_loss$", UF_FRAME_FORWARD},
    {"^cross_entropy$", UF_FRAME_FORWARD | UF_FRAME_LOSS},
    {"^forcausallmloss$", UF_FRAME_LOSS | UF_FRAME_MODELS_LOSS},
    {"^_multi_tensor_", UF_FRAME_FOREACH},
    {"^backward$", UF_FRAME_BACKWARD},
    {"run_backward", UF_FRAME_BACKWARD},
    {"^torch::autograd::engine::", UF_FRAME_BACKWARD},
    {"backward0::apply(", UF_FRAME_BACKWARD | UF_FRAME_GRADIENT_NODE},
    {"backward1::apply(", UF_FRAME_BACKWARD | UF_FRAME_GRADIENT_NODE},
    {"::accumulategrad::apply(", UF_FRAME_BACKWARD | UF_FRAME_GRADIENT_NODE},
    {"^_apply$", UF_FRAME_LOADING},
    {"^from_pretrained$", UF_FRAME_LOADING},
    {"^from_config$", UF_FRAME_LOADING},
    {"^load_model$", UF_FRAME_LOADING},
    {"^create_weights$", UF_FRAME_LOADING},
    {"load_state_dict", UF_FRAME_LOADING},
    {"^_materialize_copy$", UF_FRAME_LOADING},
    {"^set_module_tensor_to_device$", UF_FRAME_LOADING},
    {"^get_peft_model$", UF_FRAME_LOADING},
    {"^inject_adapter", UF_FRAME_LOADING},
    {"^add_adapter$", UF_FRAME_LOADING},
    {"^load_adapter$", UF_FRAME_LOADING},
    {"^prepare_model_for_kbit_training$", UF_FRAME_LOADING},
    {"^foreach_reduce$", UF_FRAME_GRADIENT_SHARD},
    {"^_reduce_grad", UF_FRAME_GRADIENT_SHARD},
    {"^_allocate_kv_cache", UF_FRAME_KV_CACHE},
    {"^setup_caches$", UF_FRAME_KV_CACHE},
    {"^train", UF_FRAME_TRAINING},
    {"^fit$", UF_FRAME_TRAINING},
    {"^update_policy$", UF_FRAME_TRAINING},
    {"evaluat", UF_FRAME_EVALUATION},
    {"^eval$", UF_FRAME_EVALUATION},
    {"^eval_", UF_FRAME_EVALUATION},
    {"^valid$", UF_FRAME_EVALUATION},
    {"^validate$", UF_FRAME_EVALUATION},
    {"^validation", UF_FRAME_EVALUATION},
    {"^val$", UF_FRAME_EVALUATION},
    {"^test$", UF_FRAME_EVALUATION},
    {"^test_step$", UF_FRAME_EVALUATION},
    {"^predict", UF_FRAME_EVALUATION},
    {"^infer$", UF_FRAME_EVALUATION},
    {"^inference$", UF_FRAME_EVALUATION},
    {"^nested_concat$", UF_FRAME_EVALUATION | UF_FRAME_GATHERING},
    {"^torch_pad_and_concatenate$", UF_FRAME_EVALUATION | UF_FRAME_GATHERING},
    {"pin_memory", UF_FRAME_PINNING},
    {"^restore_location$", UF_FRAME_MAP_LOCATION},
    {"^__init__$", UF_FRAME_CONSTRUCTOR},
    {"^at::cuda::getcurrentcudablas", UF_FRAME_WORKSPACE},
    {"getnewworkspace", UF_FRAME_WORKSPACE},
    {"attention", UF_FRAME_ATTENTION},
    {"attn", UF_FRAME_ATTENTION},
    {"alloc", UF_FRAME_WRAPPER},
    {"^operator new", UF_FRAME_WRAPPER},
    {"_new$", UF_FRAME_WRAPPER},
    {"^new_", UF_FRAME_WRAPPER},
    {"^torch::", IN_PYTORCH},
    {"^c10::", IN_PYTORCH},
    {"^at::", IN_PYTORCH},
};

static const rule code_rules[] = {
    {"exp_avg", UF_FRAME_OPTIMIZER},
    {"run_backward", UF_FRAME_BACKWARD},
    {"cross_entropy", UF_FRAME_LOSS},
    {"logits", UF_FRAME_LOSS},
    {"attn_weights", UF_FRAME_ATTENTION},
    {"attention_scores", UF_FRAME_ATTENTION},
    {"attention_probs", UF_FRAME_ATTENTION},
    {"scaled_dot_product_attention", UF_FRAME_ATTENTION},
    {" t.to(", UF_FRAME_LOADING},
    {" t.cuda(", UF_FRAME_LOADING},
    {"torch.load(", UF_FRAME_LOADING},
    {".pin_memory(", UF_FRAME_PINNING},
};

static bool matches(const char *text, size_t length, const char *pattern)
{
    bool at_start = *pattern == '^';
    pattern += at_start;
    size_t wanted = strlen(pattern);
    bool at_end = pattern[wanted - 1] == '$';
    wanted -= at_end;
    if (wanted > length || (at_start && at_end && wanted != length))
        return false;
    if (at_start || at_end)
        return memcmp(at_start ? text : text + length - wanted, pattern, wanted) == 0;
    return strstr(text, pattern) != NULL;
}

static unsigned traits_of(const char *text, const rule *rules, size_t count)
{
    /* Lower case with forward slashes, so that one pattern serves Windows too. */
    char folded[1024];
    size_t length = 0;
    for (; text[length] && length < sizeof folded - 1; length++) {
        int c = text[length] == '\\' ? '/' : text[length];
        folded[length] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    folded[length] = '\0';

    unsigned traits = 0;
    for (size_t i = 0; i < count; i++)
        if (matches(folded, length, rules[i].pattern))
            traits |= rules[i].traits;
    return traits;
}

unsigned uf_file_traits(const char *file)
{
    return traits_of(file, file_rules, UF_COUNT(file_rules));
}

unsigned uf_function_traits(const char *function)
{
    return traits_of(function, function_rules, UF_COUNT(function_rules));
}

unsigned uf_code_traits(const char *line)
{
    return traits_of(line, code_rules, UF_COUNT(code_rules));
}
