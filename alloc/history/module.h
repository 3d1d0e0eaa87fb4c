/* module.h: the module that a scope stands for, which is the same in every layer of a model. */
#ifndef UF_HISTORY_MODULE_H
#define UF_HISTORY_MODULE_H

#include "unfrag.h"

/* The scope with a `*` for each word that is a number, down to the part of the innermost layer:
 * "layers.7.mlp.up_proj" gives "layers.*.mlp". Free `*out`. */
uf_status uf_scope_module(const char *scope, char **out);

#endif
