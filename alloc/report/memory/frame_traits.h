/* frame_traits.h: what a stack frame's file and function say about it. All that the report knows of
 * Python, PyTorch and allocation wrappers is in frame_traits.c. */
#ifndef UF_REPORT_FRAME_TRAITS_H
#define UF_REPORT_FRAME_TRAITS_H

enum uf_frame_trait {
    UF_FRAME_PYTHON = 1 << 0,
    UF_FRAME_LIBRARY = 1 << 1,  /* installed or generated code, not the user's own */
    UF_FRAME_PYTORCH = 1 << 2,  /* PyTorch itself, or the interpreter under it */
    UF_FRAME_WRAPPER = 1 << 3,  /* a native function that only passes an allocation on */
    UF_FRAME_FORWARD = 1 << 4,  /* in a call of the model */
    UF_FRAME_BACKWARD = 1 << 5, /* in the backward pass */
    UF_FRAME_OPTIMIZER = 1 << 6,
    UF_FRAME_LOADING = 1 << 7, /* loads a model, or moves it to the device */
    UF_FRAME_CONSTRUCTOR = 1 << 8,
    UF_FRAME_WORKSPACE = 1 << 9,
    UF_FRAME_RECOMPUTE = 1 << 10, /* gradient checkpointing */
    UF_FRAME_ADAM = 1 << 11,
    UF_FRAME_ATTENTION = 1 << 12,
    UF_FRAME_MODULE_CALL = 1 << 13,   /* PyTorch's own way into any `forward` */
    UF_FRAME_GRADIENT_NODE = 1 << 14, /* one operation of the backward pass: "BmmBackward0" */
    UF_FRAME_LOSS = 1 << 15,
    UF_FRAME_TRAINING = 1 << 16,
    UF_FRAME_EVALUATION = 1 << 17,
    UF_FRAME_GENERATION = 1 << 18,
    UF_FRAME_GATHERING = 1 << 19,  /* joins every batch's results */
    UF_FRAME_PINNING = 1 << 20,    /* pins host memory */
    UF_FRAME_UNPICKLING = 1 << 21, /* torch.load */
    UF_FRAME_SAFETENSORS = 1 << 22,
    UF_FRAME_MAP_LOCATION = 1 << 23, /* torch.load was told where to put tensors */
    UF_FRAME_KV_CACHE = 1 << 24,
    UF_FRAME_GRADIENT_SHARD = 1 << 25, /* FSDP makes this rank's part of the gradients */
    UF_FRAME_MODELS_LOSS = 1 << 26,    /* transformers', for a model that is given labels */
    UF_FRAME_FOREACH = 1 << 27,        /* updates all weights at once */
    UF_FRAME_ADAPTER = 1 << 28,        /* only a few of the weights are trained */
};

/* A frame's traits are those of its file and of its function together. */
unsigned uf_file_traits(const char *file);
unsigned uf_function_traits(const char *function);

/* What a line of source says, where a traceback shows one. */
unsigned uf_code_traits(const char *line);

#endif
