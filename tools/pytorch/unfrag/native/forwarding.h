/* forwarding.h: the methods that are wholly PyTorch's own allocator's, in the versions that have
 * them. */
#ifndef UNFRAG_TORCH_FORWARDING_H
#define UNFRAG_TORCH_FORWARDING_H

#include "torch_api.h"

namespace unfrag
{

UNFRAG_FORWARD(ensureExistsAndIncrefPool);
UNFRAG_FORWARD(createOrIncrefPool);
UNFRAG_FORWARD(setNoSplit);
UNFRAG_FORWARD(markCaptureBegin);
UNFRAG_FORWARD(markCaptureEnd);
UNFRAG_FORWARD(isCaptureContext);
UNFRAG_FORWARD(getCheckpointState);
UNFRAG_FORWARD(checkPoolLiveAllocations);
UNFRAG_FORWARD(getExpandableSegmentSizes);
UNFRAG_FORWARD(restoreExpandableSegment);
UNFRAG_FORWARD(enable);
UNFRAG_FORWARD(recordAnnotation);
UNFRAG_FORWARD(supportsUserMetadata);
UNFRAG_FORWARD(setUserMetadata);
UNFRAG_FORWARD(getUserMetadata);
UNFRAG_FORWARD(attachOomRejectionObserver);

template <class Base>
using Forwarding =
    typename Layered<Base, Native_ensureExistsAndIncrefPool, Native_createOrIncrefPool,
                     Native_setNoSplit, Native_markCaptureBegin, Native_markCaptureEnd,
                     Native_isCaptureContext, Native_getCheckpointState,
                     Native_checkPoolLiveAllocations, Native_getExpandableSegmentSizes,
                     Native_restoreExpandableSegment, Native_enable, Native_recordAnnotation,
                     Native_supportsUserMetadata, Native_setUserMetadata, Native_getUserMetadata,
                     Native_attachOomRejectionObserver>::type;

} // namespace unfrag

#endif
