"""The most that a dataset may hold, each checked before the memory is spent. See docs/datasets.md."""

MIB = 1 << 20

IMAGE_PIXELS = 1 << 27
SAMPLE_FILE_BYTES = 1024 * MIB
BOXES_PER_IMAGE = 20_000
CLASSES = 100_000
FIELDS = 256  # of objects; the rarest of any more are not served

LABEL_FILE_BYTES = 16 * MIB  # one image's annotation, or a list of classes
CONFIG_FILE_BYTES = 1 * MIB  # YAML is slow to parse
LIST_FILE_BYTES = 512 * MIB
PARQUET_LABEL_BYTES = 4096 * MIB
STREAMED_FILE_BYTES = 128 * 1024 * MIB  # COCO's JSON or a CSV, which is never in memory whole
JSON_VALUE_BYTES = 1024 * MIB  # a part of such JSON that is no list of objects, and so is read whole

FOLDER_DEPTH = 8
FOLDERS = 200_000
# Recognising a format looks at less, so that a wrong path, such as a home folder, is answered quickly.
RECOGNITION_DEPTH = 3
RECOGNITION_FOLDERS = 2_000
