#include "alloc/history/module.h"

#include "alloc/base/text.h"

#include <string.h>

/* PyTorch joins the parts of a path with a dot, and uf_scope_push() with this. */
static const char joint[] = " / ";

static uf_status fold(const char *scope, char **out)
{
    uf_text folded = {0};
    while (*scope) {
        size_t word = strcspn(scope, ". ");
        bool is_number = word && strspn(scope, "0123456789") == word;
        uf_text_add_bytes(&folded, is_number ? "*" : scope, is_number ? 1 : word);
        scope += word;
        if (*scope)
            uf_text_add_bytes(&folded, scope++, 1);
    }
    return uf_text_finish(&folded, out);
}

static size_t joint_at(const char *text)
{
    return *text == '.' ? 1 : strncmp(text, joint, strlen(joint)) == 0 ? strlen(joint) : 0;
}

uf_status uf_scope_module(const char *scope, char **out)
{
    UF_TRY(fold(scope, out));
    char *end = NULL;
    for (char *at = *out; *at; at++)
        if (*at == '*' && joint_at(at + 1))
            end = at + 1 + joint_at(at + 1);
    while (end && *end && !joint_at(end))
        end++;
    if (end)
        *end = '\0';
    return UF_OK;
}
