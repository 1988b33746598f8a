"""Series to forecast, whose best error is known exactly."""

import math
from typing import Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source


class TimeSeries(Source, self_contained=True):
    """A seasonal autoregression x, `[length, channels]`, and its next values `[horizon, channels]`.

    Each channel follows `x[t] = a * x[t - 1] + s[t]`, with `s[t] = s[t - period] + noise`. Before
    the first period, s is a sine wave whose height and phase are new for each record.

    Args:
        length: The steps that a model sees.
        channels: The number of independent series in a record.
        horizon: The steps to forecast.
        noise: The standard deviation of each step's normal noise. The wave's is about 1.
        task_seed: Picks the period, and `a` for each channel.
        **options: The options of every `Source`.

    Attributes:
        period: The steps in a season, from 2 to 12.
        coefficients: `a` for each channel, from 0.3 to 0.8.

    Example:
        >>> source = TimeSeries(48, 3, noise=0.5)
        >>> x, y = source[0]
        >>> x.shape, y.shape, source.baseline.best
        ((32, 48, 3), (32, 1, 3), 0.25)
    """

    def __init__(
        self,
        length: int,
        channels: int = 1,
        *,
        horizon: int = 1,
        noise: float = 0.1,
        task_seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.length = arguments.integer(2, length=length)
        self.channels = arguments.positive(channels=channels)
        self.horizon = arguments.positive(horizon=horizon)
        self.noise = arguments.real(0, 1e15, noise=noise)
        self.task_seed = arguments.integer(0, task_seed=task_seed)
        values = (self.length + self.horizon) * self.channels
        self.check_record_bytes(4 * values, "a smaller length, or fewer channels")
        with tf.init_scope(), tf.device("/CPU:0"):
            task = Random.for_task(self.task_seed)
            period = int(task.integers("period", low=6, high=13))
            self.coefficients = task.uniform("a", [self.channels], low=0.3, high=0.8).numpy()
        self.coefficients.flags.writeable = False
        # A model must see a whole season, or else the best error would not be that of the noise.
        self.period = max(2, min(period, self.length // 2))
        # The cosine and the sine, `[2, period, channels]`, scaled so that x has variance 1.
        turns = np.exp(2j * math.pi * np.arange(self.period) / self.period)
        wave = turns[:, None] * abs(1 - self.coefficients / turns[1])
        self._waves = np.stack([wave.real, wave.imag]).astype(np.float32)

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        seasons = -(-(self.length + self.horizon) // self.period)
        noise = rng.normal("noise", [seasons, self.period, self.channels], std=self.noise)
        height = rng.normal("wave", [2, 1, self.channels])
        wave = tf.reduce_sum(height * self._waves, axis=1)
        # A scan runs along the first axis, so the axes are (season, step, record and channel).
        noise = tf.reshape(tf.transpose(noise, [1, 2, 0, 3]), [seasons, self.period, -1])
        wave = tf.reshape(tf.transpose(wave, [1, 0, 2]), [self.period, -1])
        a = np.tile(self.coefficients, index.shape[0])

        def season(before: tuple[tf.Tensor, tf.Tensor], change: tf.Tensor) -> Batch:
            s, x = before[0] + change, [before[1][-1]]
            for step in range(self.period):  # unrolled, since each turn of a loop is costly
                x.append(x[-1] * a + s[step])
            return s, tf.stack(x[1:])

        _, series = tf.scan(season, noise, (wave, tf.zeros_like(wave)), parallel_iterations=1)
        series = tf.transpose(tf.reshape(series, [-1, index.shape[0], self.channels]), [1, 0, 2])
        return series[:, : self.length], series[:, self.length : self.length + self.horizon]

    @property
    def baseline(self) -> Baseline:
        steps = self.length + self.horizon
        # What a unit of noise at step 0, the cosine and the sine each add to every later step.
        impulse = np.zeros((1, self.period, self.channels))
        impulse[0, 0] = 1
        seasonal = np.concatenate([impulse, self._waves])
        response = np.zeros((steps, 3, self.channels))
        for step in range(steps):
            before = response[step - 1] if step else 0
            response[step] = self.coefficients * before + seasonal[:, step % self.period]
        from_noise = self.noise**2 * np.cumsum(response[:, 0] ** 2, axis=0)
        variance = from_noise + (response[:, 1:] ** 2).sum(axis=1)
        # A model that ignores the season has the last value to go by, which explains this much.
        last, impulse = self.length - 1, response[:, 0]
        covariance = (response[self.length :, 1:] * response[last, 1:]).sum(axis=1)
        for ahead in range(self.horizon):
            later = impulse[ahead + 1 : ahead + 1 + self.length]
            covariance[ahead] += self.noise**2 * (later * impulse[: self.length]).sum(axis=0)
        chance = (variance[self.length :] - covariance**2 / variance[last]).mean()
        best = from_noise[: self.horizon].mean()
        return Baseline("mse", float(chance), float(best))


timeseries = dataset_function(TimeSeries, "timeseries")
