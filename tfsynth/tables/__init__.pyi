from .descriptions import CSV as CSV
from .descriptions import SQL as SQL
from .descriptions import Spark as Spark
from .encoder import TableEncoder as TableEncoder
from .kinds import is_table as is_table
from .kinds import preview_table as preview_table
from .sampling import Sample as Sample
from .sampling import sample as sample
