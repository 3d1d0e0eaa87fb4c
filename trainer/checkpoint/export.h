/* export.h: saving a result as a folder that transformers or peft loads.
 *
 * The files are written beside their final place and then take it all at once, so a failed or
 * killed save leaves the earlier model or the new one, whole. A save replaces only what an earlier
 * save wrote.
 */
#ifndef TR_CHECKPOINT_EXPORT_H
#define TR_CHECKPOINT_EXPORT_H

#include "trainer/checkpoint/pretrained.h"

#define TR_STAGE_FOLDER ".unfrag-saving"

/* Call this before training. UF_INVALID if the folder cannot be made or written, has no room for
 * `bytes`, or holds what a save may not replace. It leaves nothing behind. */
uf_status tr_export_check(const char *folder, uint64_t bytes);

/* Whether a save would replace a model or an adapter. */
bool tr_export_would_replace(const char *folder);

/* UF_INVALID if a save would replace or remove a file of `input`, as tr_input_holds() finds them.
 */
uf_status tr_export_spares(const char *folder, const char *input, bool with_subfolders);

uf_status tr_export_model(const char *folder, const tr_config *config,
                          const tr_tokenizer *tokenizer, tr_weight_source *source, void *context);

/* `width` is that of the network that made the table. */
uf_status tr_export_prefix(const char *folder, const tr_pretrained *base, const tr_prefix *prefix,
                           int width);

uf_status tr_export_lora(const char *folder, const tr_pretrained *base, const tr_lora_source *lora);

/* Saves the base model, from its own files, with LoRA added to its weights. */
uf_status tr_export_merged(const char *folder, const tr_pretrained *base,
                           const tr_lora_source *lora);

#endif
