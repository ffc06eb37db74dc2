<!-- A goal in the air, which nothing can touch. -->
<mujoco model="marker">
  <worldbody>
    <body name="goal" mocap="true" pos="0.45 0.15 0.15">
      <geom type="sphere" size="0.02" rgba="0.1 0.75 0.4 0.55"/>
    </body>
  </worldbody>
</mujoco>
