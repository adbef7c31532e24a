# The build writes this module.
VERSION: str
MLX_VERSION: str
