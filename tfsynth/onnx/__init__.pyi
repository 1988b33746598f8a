from .builder import Value as Value
from .errors import UnsupportedLayerError as UnsupportedLayerError
from .errors import VerificationError as VerificationError
from .exporter import export as export
from .layers import register_converter as register_converter
from .walker import Graph as Graph
