"""Images with no labels, for prediction. Never recognised, or labels that no reader knows would be lost."""

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.locate.finding import RARE_SUFFIXES, UNREAD_SUFFIXES, sample_name
from augfeed_server.datasets.locate.no_photos import without_masks
from augfeed_server.datasets.locate.splits import in_chosen_split, split_details
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Annotated, Code, Listing, Reader, Request


def read(request: Request) -> Listing:
    if request.labels:
        raise Fault(request.labels, "--format images reads no labels; leave out one of the two")
    root, split = request.root, ""
    if request.disk.is_file(request.path):
        images = [request.path]
    else:
        images = without_masks(request.disk.files(root, *IMAGE_SUFFIXES, *RARE_SUFFIXES), root, request)
        unread = request.disk.files(root, *UNREAD_SUFFIXES)
        request.drop(unread, "images of a format that is not read left out", Code.UNLISTED_IMAGE)
    if request.split is not None:
        split, images = in_chosen_split(request, images, root)
    entries = [Annotated(sample_name(image, root), image, [], image, stem(image.name)) for image in images]
    return Listing("detection", entries, split_details(split), is_labelled=False)


READER = Reader("images", "unlabelled images", ("detection",), lambda request: False, read)
