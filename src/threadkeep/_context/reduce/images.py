"""Scales a request's images down once there are so many that the model takes only small ones."""

from threadkeep._context.entries import Reduction
from threadkeep._context.reduce import strategy
from threadkeep._context.reduce.sizer import Sizer
from threadkeep._context.render.media_limits import are_many, is_large, media_of


def scale_if_many(sizer: Sizer, reduction: Reduction) -> Reduction:
    """The reduction with smaller images, if they are needed. They then stay so."""
    rules, layout = sizer.target.inputs.rules, sizer.layout(reduction)
    if reduction.many_images or not layout.load.share:
        return reduction
    pieces = layout.pieces
    media = [(at, one) for at, piece in enumerate(pieces) for one in media_of(piece.message)]
    large = next((at for at, one in media if is_large(one, rules)), None)
    if large is None or not are_many((one for _, one in media), rules):
        return reduction
    is_answered = any(piece.message.role == "assistant" for piece in pieces[large:])
    if is_answered and reduction.moved_at != sizer.seq:
        reason = (
            f"with over {rules.many_images} images in a request the model takes none over "
            f"{rules.many_images_side:,} pixels, so the larger ones were scaled down"
        )
        reduction = sizer.calibrated(reduction).moved(reduction, reason=reason)
    return strategy.fit(sizer, reduction.changed(many_images=True))
