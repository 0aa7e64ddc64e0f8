from . import autoregressive as autoregressive
from . import clique as clique
from . import contamination as contamination
from . import frontier as frontier
from . import metrics as metrics
from . import models as models
from . import portfolio as portfolio
from . import rivals as rivals
from . import shapes as shapes
from . import spikes as spikes
from . import theory as theory
from ._core.operator import ImplicitCovariance as ImplicitCovariance
from .covariance.centre import robust_centre as robust_centre
from .covariance.correlation import rank_shape as rank_shape
from .covariance.correlation import sparse_correlation as sparse_correlation
from .covariance.estimator import SparseCovariance as SparseCovariance
from .covariance.outliers import find_outliers as find_outliers
from .covariance.thresholding import threshold as threshold
from .covariance.tyler import thresholded_signs as thresholded_signs
from .covariance.tyler import thresholded_tyler as thresholded_tyler
from .covariance.tyler import tyler as tyler
from .covariance.tyler import tyler_iterates as tyler_iterates
from .pca.automatic_k import sparse_path as sparse_path
from .pca.bounds import sparse_component as sparse_component
from .pca.diagonal import diagonal_thresholding as diagonal_thresholding
from .pca.diagonal import iterative_thresholding as iterative_thresholding
from .pca.diagonal import noise_variance as noise_variance
from .pca.diagonal import two_step as two_step
from .pca.estimator import SparsePCA as SparsePCA
from .pca.sdp import sdp_relaxation as sdp_relaxation
from .pca.search import search as search
from .pca.search.exhaustive import exhaustive_search as exhaustive_search
from .pca.search.weak_spikes import (
    covariance_thresholding as covariance_thresholding,
)
from .pca.search.weak_spikes import message_passing as message_passing
from .sweeps import sweep as sweep
from .tables import read_table as read_table
