"""Size limits on parsed input. docs/language.md lists them."""

MAX_FILE_SIZE = 2**20  # bytes of a file, characters of a text
MAX_TOTAL_SIZE = 4 * 2**20  # of all sources and their includes
MAX_FILES = 200  # includes counted
MAX_INCLUDE_DEPTH = 20
MAX_STATEMENTS = 5_000
MAX_CONSTRAINTS = 1_000  # every pair is compared for a contradiction
MAX_NODES = 2_000  # in a formula or one side of a rule
MAX_NESTING = 2_000  # open brackets; a formula within MAX_NODES never needs more
MAX_TOKENS = 20_000  # in a statement: stops parsing an oversized one early
MAX_EQUATIONS = 20  # of a system
