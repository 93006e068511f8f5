"""Every kind of problem that a dataset can have. The table in docs/datasets.md lists the same."""

from enum import Enum
from typing import Literal

# A repair is surely what was meant, and a guess had another possible reading. What is noted is served
# unchanged, and what is dropped is not served.
Outcome = Literal["repaired", "guessed", "noted", "dropped"]

Unit = Literal["image", "label file", "object", "shard", "case"]


class Code(Enum):
    """Its outcome, what its count counts, and what it means."""

    BOX_ROUNDED = "repaired", "object", "A box ends just past the image's edge, and is clipped"
    BOX_CLIPPED = "repaired", "object", "A box reaches well past the image's edge, and is clipped"
    BOX_FROM_SHAPE = "repaired", "object", "A polygon, mask or set of keypoints is served as its bounds"
    DECLARED_SIZE = "repaired", "image", "The declared size is not the image's, and an option settles it"
    MERGED = "repaired", "case", "Parts of one object, or of one image's labels, are put together"

    BOX_FORMAT = "guessed", "case", "The data settles what a box's numbers mean"
    CLASS_NUMBERS = "guessed", "case", "Class numbers are matched to names, or stand for them"
    CROWD_MARKS = "guessed", "object", "A tool marked a single object as a crowd"
    EXIF_TURN = "guessed", "image", "An EXIF turn is applied or ignored"
    IMAGE_MATCH = "guessed", "image", "An image is matched to a label that does not quite name it"
    IMAGE_RANGE = "guessed", "case", "The range of deep pixels is taken from their values"
    MASK_VALUES = "guessed", "case", "What the values of semantic masks mean is taken from the values"
    MEAN = "guessed", "case", "A test feed's estimated mean may not be the one that training used"
    MISSING_LABEL_FILE = "guessed", "image", "An image without a label file is served as background"
    SPLIT = "guessed", "case", "Folders or lists that look like splits are not taken for them"
    TRUTH_SCALE = "guessed", "case", "The scale or sign of disparity, flow or depth is taken by convention"

    CROWDS = "noted", "object", "Most objects are crowds, which step recipes do not train on"
    LEFT_OUT_BY_RECIPE = "noted", "case", "The recipe does not train on some images or objects"
    MASK_OUTSIDE_BOX = "noted", "object", "A mask lies far outside its box"
    MISSING_LABEL = "noted", "object", "An object lacks the mask or keypoints that others have"
    NO_OBJECTS = "noted", "image", "No image has any object"
    ODD_BOXES = "noted", "object", "Boxes have scores, are tiny, or fit another format better"
    ODD_CLASSES = "noted", "case", "Classes look alike, lack boxes, or differ between splits"
    PARTIAL_IMAGE = "noted", "image", "An image is listed several times, each with other objects"
    REPEATED_IMAGE = "noted", "image", "An image is listed several times, and served for each"
    ROTATED_BOX = "noted", "object", "A rotated box is served as upright bounds, unless a job asks for it"
    SHARED_WITH_TRAINING = "noted", "image", "A held-out image is also in the training split"
    TRUTH_MISFIT = "noted", "case", "Disparity or flow fits the images far better if it is read another way"
    UNKNOWN_SIDES = "noted", "case", "Keypoints cannot be flipped, as left and right are not known"
    UNUSED_FIELD = "noted", "case", "A column, a field or another set of labels is not read"
    UNUSED_SETTING = "noted", "case", "A part of a prototxt, or its label map, is not used"
    OTHER = "noted", "case", "A plug-in's reader has something to say"

    BOX_OUTSIDE = "dropped", "object", "A box lies outside its image"
    BOX_WITHOUT_AREA = "dropped", "object", "A box has no width or no height"
    FAULTY_DATASET = "dropped", "case", "The dataset as a whole cannot be read"
    FAULTY_SAMPLE = "dropped", "image", "A sample's labels are wrong, or one of its files is missing"
    IGNORED_IMAGE = "dropped", "image", "The dataset marks an image as one to ignore"
    IGNORED_OBJECT = "dropped", "object", "The dataset marks an object as deleted, or as DontCare"
    MISSING_SHARDS = "dropped", "shard", "Numbered shards are missing"
    OTHER_IMAGE = "dropped", "image", "An image lies in another folder, or is not in the file that was given"
    OTHER_LABEL_FILE = "dropped", "label file", "A label file lies in another folder, or is another set's"
    REPEATED_OBJECT = "dropped", "object", "An object is written twice, and served once"
    UNEXPLAINED = "dropped", "object", "A reader found objects that it neither served nor reported"
    UNKNOWN_CLASS = "dropped", "object", "A box is of a class that is not served"
    UNLISTED_IMAGE = "dropped", "image", "An image lies among the served ones, but no label names it"
    UNREADABLE = "dropped", "case", "A sample's file does not decode"
    UNUSED_LABEL_FILE = "dropped", "label file", "A label file has no image, or is in no split"
    UNUSED_SHAPE = "dropped", "object", "An object is a point, a line or another shape without a box"

    def __init__(self, outcome: Outcome, unit: Unit, meaning: str) -> None:
        self.outcome, self.unit, self.meaning = outcome, unit, meaning

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


BY_NAME = {str(code): code for code in Code}

# The codes that lose something, and what it most likely means if they lose much.
LOSSES = {
    Code.BOX_CLIPPED: "the images may have been resized since they were labelled, or the boxes may be in "
    "another form than their format's",
    Code.BOX_WITHOUT_AREA: "they may be placeholders or single points, or their numbers may be rounded",
    Code.CROWDS: "they may be regions to ignore, or a tool may have marked single objects so, which the "
    "option crowds=none puts right",
    Code.MASK_OUTSIDE_BOX: "run lengths may go along the rows and not down the columns, or polygons may be "
    "in other units than the boxes",
    Code.MISSING_LABEL_FILE: "the labels may be incomplete, renamed, or elsewhere, which --labels can say",
    Code.NO_OBJECTS: "the export may have left the annotations out; --format images serves without labels",
    Code.UNEXPLAINED: "the reader may not know this form of its format",
    Code.UNLISTED_IMAGE: "the labels or the list of the split may be incomplete, or be another set's",
    Code.UNUSED_LABEL_FILE: "the images or the list of the split may be incomplete, or have other names",
    Code.UNUSED_SHAPE: "the set may have been labelled for another task",
}

# These have one cause, so they are added up and judged as the second.
JUDGED_AS = {Code.BOX_OUTSIDE: Code.BOX_CLIPPED}
