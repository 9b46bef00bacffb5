"""The picture of regions and streamlines over the anatomy."""

from itertools import pairwise

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn.connectomes.structural import Parcellation, Streamlines
from bids_conn.reports.participant.figures import StreamlineSample, registration_picture
from tests.reports.participant.test_page import pixels


@given(st.lists(st.integers(1, 6000), min_size=1, max_size=4))
def test_the_sample_is_spread_evenly_however_the_streamlines_arrive(sizes):
    bounds, sample = np.cumsum([0, *sizes]), StreamlineSample()
    batches = [
        Streamlines(
            np.arange(a, b).repeat(6).reshape(-1, 3), *np.add.outer([0, 2], 2 * np.arange(b - a))
        )
        for a, b in pairwise(bounds)
    ]
    assert len(list(sample.watch(batches))) == len(sizes)
    numbers = [each[0, 0] for each in sample.lines]
    assert min(2000, sum(sizes)) <= len(numbers) <= 4001 and len(set(np.diff(numbers))) <= 1


@pytest.mark.parametrize("axes", ["RAS", "LPS", "ASL"])
def test_things_are_drawn_where_they_lie_whatever_the_order_of_the_voxels(axes):
    """The region is at the front on the left, and the streamline runs across the back."""
    labels, turn = np.zeros((40, 40, 40), np.uint8), nib.orientations
    labels[2:12, 28:38] = 1
    image = nib.Nifti1Image(labels, np.eye(4))
    image = image.as_reoriented(
        turn.ornt_transform(turn.axcodes2ornt("RAS"), turn.axcodes2ornt(axes))
    )
    atlas = Parcellation(np.asarray(image.dataobj), image.affine, 1)
    brain = Parcellation(np.ones((40, 40, 40)), np.eye(4), 1)
    line = np.column_stack([np.arange(5.0, 35), np.full(30, 4), np.full(30, 13.5)])
    picture = pixels(registration_picture(brain, None, atlas, [line]))[:, :220]
    borders, red = ((picture == colour).all(axis=2) for colour in ([255, 140, 0], [255, 0, 0]))
    assert 0 < np.argwhere(borders).max() < 80
    assert red.any() and np.argwhere(red)[:, 0].min() > 220 + 170
