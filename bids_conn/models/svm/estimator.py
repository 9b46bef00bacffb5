"""The linear SVM on filtered edges."""

from bids_conn.models.common.filtering import FilteredMethod
from bids_conn.models.common.selecting import SelectingSvm


class LinearSvm(FilteredMethod, SelectingSvm):
    """A class-balanced linear SVM on filtered edges.

    Parameters
    ----------
    categorical : bool, default=False
        False: edges are values, filtered by Welch's t-test and standardised. True: edges are
        colours numbered from 0, filtered by Fisher's exact test and coded as indicators.
    filter_p : float, default=0.01
        An edge passes if its p is below this.
    random_state : int, RandomState or None
        Draws the inner folds in :meth:`fit`.

    Attributes
    ----------
    coef_ : (features,) array
    intercept_ : float
    """
