# The public names. `make export` copies nbs/_public.pyi to hatedebias/__init__.pyi.

from .auditing.audit import Audit as Audit
from .auditing.audit import audit as audit
from .auditing.check_data import Faults as Faults
from .auditing.check_data import check_data as check_data
from .auditing.sample import Sample as Sample
from .auditing.sample import sample as sample
from .data.benchmark import Benchmark as Benchmark
from .data.benchmark import partition as partition
from .data.catalog import load_benchmark as load_benchmark
from .evaluation.gaps import evaluate as evaluate
from .experiments.check import CheckedMethod as CheckedMethod
from .experiments.check import check_method as check_method
from .experiments.run import Sweep as Sweep
from .experiments.run import run as run
from .experiments.run import sweep as sweep
from .experiments.search import Search as Search
from .experiments.search import search as search
from .models.classifier import Classifier as Classifier
from .models.classifier import Output as Output
from .models.serving import TextScorer as TextScorer
from .models.serving import load as load
from .repair.debias import debias as debias
from .repair.summary import Debiased as Debiased
from .reports.report import Report as Report
from .reports.report import report as report
from .reports.study import Study as Study
from .reports.study import run_idxcb as run_idxcb
from .shipping.export import export as export
from .shipping.predict import predict as predict
from .store.runs import Run as Run
from .store.runs import stored_runs as stored_runs
from .support.messages import InputError as InputError
from .support.messages import RunError as RunError
from .support.result import Result as Result
from .support.templates import Document as Document
from .training.method import Method as Method
from .training.method import Replay as Replay
from .training.method import Strategy as Strategy
from .training.rows import Gradient as Gradient
from .training.rows import Rows as Rows
from .training.rows import Schedule as Schedule
from .training.rows import Stage as Stage

__version__: str
