<mujoco model="cube">
  <worldbody>
    <body name="cube" pos="0.45 0 0.02">
      <freejoint name="cube"/>
      <geom name="cube" class="prop" material="cube" size="0.02 0.02 0.02" mass="0.06"/>
    </body>
  </worldbody>
</mujoco>
