"""The most that a recipe may ask for. docs/recipes.md lists these."""

MAX_YAML_BYTES = 64 << 10
MAX_PROTOTXT_BYTES = 2 << 20
MAX_MEAN_FILE_BYTES = 256 << 20

MAX_BATCH_SIZE = 65_536
MAX_PREFETCH = 1024
MAX_SIDE = 8192
MAX_WORK = 5e8  # of one block of a job's own recipe, in the units of work.py
MAX_WORK_A_BYTE = 4  # of a block, if that is more

MAX_VALUE = 65_504  # of a normalised pixel: the most that float16 holds
MIN_SCALE = 1e-9
MAX_NOISE = 255
MAX_TRUTH_SCALE = 1e9

MAX_SAMPLERS = 64
MAX_TRIALS = 10_000
MAX_EXPAND_RATIO = 64

MAX_PAD_MULTIPLE = 1024
MAX_BLUR_SIZE = 256

MAX_STEPS = 64
MAX_SOURCES = 24  # of one sample
MAX_MIX_DEPTH = 3  # mixups and pastes inside each other; steps/render.cu has room for this many
MAX_INNER_SIDE = 1 << 22  # of a picture between two steps, which is planned but never painted
MAX_FACTOR = 64
MAX_RECTANGLES = 32
